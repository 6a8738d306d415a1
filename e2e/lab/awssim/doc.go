// Package awssim is an AWS account for tests. It runs only in a network namespace with no uplink.
//
// moto holds the state, and checks each call's signature and IAM action. In front of it, Account's
// ServeHTTP refuses what AWS forbids and moto lets through, and adds AWS's delays, paging and throttling.
// Metadata stands in for the instances' metadata service, and Forward for the load balancers themselves.
// None of it uses berth's provider or the SDK's clients, so it shares no mistake with them.
package awssim

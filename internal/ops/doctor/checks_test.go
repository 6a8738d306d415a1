package doctor

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/core/model"
)

// checkCase tests one check without a cluster. The cases are in the check_*_test.go file next to each check.
type checkCase struct {
	id string
	// name tells the cases of one check apart.
	name string
	// healthy builds a cluster in which doctor must find nothing at all.
	healthy func(*fixture)
	// fault then breaks that cluster, and doctor must report the check.
	fault func(*fixture)

	// severity defaults to Error.
	severity Severity
	// says lists texts that the finding's summary, evidence or fix must contain.
	says []string
	// affectsNoService is true if the finding must list no Service. Otherwise it must list web.
	affectsNoService bool
	// alsoFinds lists the other checks that the fault triggers. Doctor must report no more than these.
	alsoFinds []string
}

func allCheckCases() []checkCase {
	return slices.Concat(
		berthCases,
		bgpCases,
		cloudCases,
		providerCases(),
		cloudEventCases,
		controllerCases,
		dataPlaneCases,
		deliveryCases,
		dialCases,
		ebsCases,
		endpointCases,
		flagCases,
		inTreeCases,
		kubeVIPCases,
		metalLBCases,
		networkCases,
		nodeCases,
		providerIDCases,
		steeringCases,
	)
}

func TestEveryCheckHasACase(t *testing.T) {
	hasCase := map[string]bool{}
	for _, test := range allCheckCases() {
		hasCase[test.id] = true
	}
	for _, check := range Catalog(allClouds) {
		if !hasCase[check.ID] {
			t.Errorf("%s has no checkCase: add one to the check_*_test.go file next to the check", check.ID)
		}
	}
}

func TestChecks(t *testing.T) {
	for _, test := range allCheckCases() {
		t.Run(strings.TrimSpace(test.id+" "+test.name), func(t *testing.T) {
			f := newFixture(t)
			test.healthy(f)
			if findings := Diagnose(f.facts()).Findings; len(findings) > 0 {
				t.Fatalf("doctor finds problems in the healthy cluster:\n%s", describeFindings(findings))
			}

			test.fault(f)
			test.expectFinding(t, Diagnose(f.facts()).Findings)
		})
	}
}

func (test checkCase) expectFinding(t *testing.T, findings []Finding) {
	t.Helper()
	got := findingIDs(findings)
	want := append([]string{test.id}, test.alsoFinds...)
	if !slices.Equal(slices.Sorted(slices.Values(got)), collections.SortedUnique(want)) {
		t.Fatalf("doctor finds %v, want %v:\n%s", got, want, describeFindings(findings))
	}

	finding := findings[slices.Index(got, test.id)]
	text := describeFindings([]Finding{finding})
	t.Log(text)
	if want := cmp.Or(test.severity, Error); finding.Severity != want {
		t.Errorf("the severity is %s, want %s", finding.Severity, want)
	}
	wantServices := []string{webKey.String()}
	if test.affectsNoService {
		wantServices = nil
	}
	if !slices.Equal(finding.Services, wantServices) {
		t.Errorf("the finding affects %v, want %v", finding.Services, wantServices)
	}
	if len(finding.Evidence) == 0 || len(test.says) == 0 {
		t.Error("a finding needs evidence, and its case must assert some of it")
	}
	for _, want := range test.says {
		if !strings.Contains(text, want) {
			t.Errorf("the finding does not say %q", want)
		}
	}
}

// A user who may not read berth's resources has only the conditions to go by.
func TestEachReasonIsReportedByTheCheckThatListsIt(t *testing.T) {
	const message = "Something is wrong. Fix it."
	for _, check := range Catalog(allClouds) {
		for _, reason := range check.Reasons {
			f := newFixture(t)
			f.SourceErrors = map[Source]string{SourceBerth: "you may not read them"}
			f.storeCondition(reason, message)

			findings := Diagnose(f.facts()).Findings

			if len(findings) != 1 || findings[0].ID != check.ID || findings[0].Evidence[0] != message {
				t.Errorf("for %s doctor finds this, want %s:\n%s", reason, check.ID, describeFindings(findings))
			}
		}
	}
}

func TestAHealthyReasonIsNoFinding(t *testing.T) {
	f := newFixture(t)
	f.publish(poolAddress)
	f.SourceErrors = map[Source]string{SourceBerth: "you may not read them"}
	f.storeCondition(model.ReasonServing, "All is well.")

	if findings := Diagnose(f.facts()).Findings; len(findings) > 0 {
		t.Errorf("doctor finds:\n%s", describeFindings(findings))
	}
}

func findingIDs(findings []Finding) []string {
	return collections.Map(findings, func(finding Finding) string { return finding.ID })
}

// findingsWithPrefix returns the findings of the checks whose ID starts with prefix.
func findingsWithPrefix(facts *Facts, prefix string) []Finding {
	return collections.Filter(Diagnose(facts).Findings, func(finding Finding) bool {
		return strings.HasPrefix(finding.ID, prefix)
	})
}

// describeFindings returns all the text of the findings.
func describeFindings(findings []Finding) string {
	var lines []string
	for _, finding := range findings {
		lines = append(lines, finding.ID+": "+finding.Summary)
		lines = append(lines, finding.Evidence...)
		for _, step := range finding.Fix {
			lines = append(lines, strings.TrimSpace("Fix: "+step.Text+" "+step.File))
			lines = append(lines, step.Commands...)
		}
	}
	return strings.Join(lines, "\n")
}

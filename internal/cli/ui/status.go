package ui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/ops/status"
)

// Status lays out the report of `berth status`. If reachability is not nil, a column shows which Services answered
// from this machine. It is keyed by NAMESPACE/NAME.
func (s Style) Status(report status.Report, reachability map[string]status.Reachability) string {
	return joinSections(
		s.serviceTable(report.Services, reachability),
		s.poolTable(report.Pools),
		s.sessionTable(report.Routers),
		s.statusMessages(report),
	)
}

func (s Style) serviceTable(services []status.Service, reachability map[string]status.Reachability) string {
	if len(services) == 0 {
		return "There are no LoadBalancer Services for berth to serve yet.\n"
	}
	header := []string{"SERVICE", "ADDRESS", "PORTS", "METHOD", "HOLDER", "REASON", "SERVED BY"}
	if reachability != nil {
		header = append(header, "FROM HERE")
	}

	var rows [][]Cell
	for _, service := range services {
		row := serviceRow(service)
		if reachability != nil {
			row = append(row, reachabilityCell(reachability[service.Key()]))
		}
		rows = append(rows, row)
	}
	return s.Table(header, rows)
}

func serviceRow(service status.Service) []Cell {
	var addresses, holders []string
	for _, address := range service.Addresses {
		addresses = append(addresses, address.Address)
		holders = append(holders, address.Holders...)
	}
	slices.Sort(holders)
	holders = slices.Compact(holders)

	var ports []string
	for _, port := range service.Ports {
		ports = append(ports, strings.TrimSuffix(fmt.Sprintf("%d/%s", port.Port, port.Protocol), "/TCP"))
	}

	method := string(service.Method)
	if len(service.Addresses) > 0 && service.Addresses[0].Pool != "" {
		method += "/" + service.Addresses[0].Pool
	}

	address := cmp.Or(Abbreviate(addresses), "<pending>")
	row := PlainCells(service.Key(), address, Abbreviate(ports), method, Abbreviate(holders))
	row = append(row, reasonCell(service.Condition))
	return append(row, PlainCells(Abbreviate(service.ServingNodes))...)
}

func (s Style) poolTable(pools []status.Pool) string {
	var rows [][]Cell
	for _, pool := range pools {
		addresses := Abbreviate(pool.Addresses)
		announce := Abbreviate(pool.Announce)
		row := PlainCells(pool.Name, addresses, announce, fmt.Sprint(pool.Used), shortenNumber(pool.Free))
		rows = append(rows, append(row, reasonCell(pool.Condition)))
	}
	return s.tableIfAny([]string{"POOL", "ADDRESSES", "ANNOUNCE", "USED", "FREE", "REASON"}, rows)
}

// shortenNumber writes a long decimal number, such as the size of an IPv6 range, as 1.8e19.
func shortenNumber(digits string) string {
	const maxDigits = 9
	if len(digits) <= maxDigits {
		return digits
	}
	return fmt.Sprintf("%s.%se%d", digits[:1], digits[1:2], len(digits)-1)
}

// sessionTable has a row for each BGP session, and one for each router that has none.
func (s Style) sessionTable(routers []status.Router) string {
	var rows [][]Cell
	for _, router := range routers {
		asn := fmt.Sprint(router.ASN)
		if len(router.Sessions) == 0 {
			row := PlainCells(router.Name, router.Peer, asn, "", "", "")
			rows = append(rows, append(row, reasonCell(router.Condition)))
		}
		for _, session := range router.Sessions {
			state := Cell{string(session.State), Red}
			if session.State == model.SessionEstablished {
				state.Color = Green
			}
			families := Abbreviate(toStrings(session.Families))
			row := PlainCells(router.Name, router.Peer, asn, session.Node, families, session.BFD)
			rows = append(rows, append(row, state))
		}
	}
	return s.tableIfAny([]string{"ROUTER", "ADDRESS", "ASN", "NODE", "CARRIES", "BFD", "SESSION"}, rows)
}

func toStrings[T any](values []T) []string {
	var texts []string
	for _, value := range values {
		texts = append(texts, fmt.Sprint(value))
	}
	return texts
}

// conditionColor is red for not ready, yellow for ready with a warning, and otherwise green.
func conditionColor(condition status.Condition) Color {
	if !condition.Ready {
		return Red
	}
	switch condition.Reason {
	case model.ReasonServing, model.ReasonAllocated, model.ReasonAvailable, model.ReasonEstablished:
		return Green
	default:
		return Yellow
	}
}

func reasonCell(condition status.Condition) Cell {
	return Cell{string(condition.Reason), conditionColor(condition)}
}

func reachabilityCell(counts status.Reachability) Cell {
	switch {
	case counts.Tried == 0:
		return Cell{"not tried", Faint}
	case counts.Answered == 0:
		return Cell{"no answer", Red}
	case counts.Answered < counts.Tried:
		return Cell{fmt.Sprintf("%d of %d answer", counts.Answered, counts.Tried), Yellow}
	default:
		return Cell{"answers", Green}
	}
}

// statusMessages lists the message of everything that needs attention. The messages include the fixes.
func (s Style) statusMessages(report status.Report) string {
	var out strings.Builder
	addCondition := func(subject string, condition status.Condition) {
		// Without a controller, a missing condition needs no further explanation.
		if condition.Reason != "" || report.Controller.Running {
			out.WriteString(s.conditionMessage(subject, condition))
		}
	}

	if !report.Controller.Running {
		message := "No controller is running, so no Service gets an address and these reasons may be out of date.\n" +
			"Run `berth install`, or see `kubectl -n " + model.Namespace + " get pods`."
		out.WriteString(s.markedLine(Red, markError, message))
	}
	for _, pool := range report.Pools {
		addCondition("Pool "+pool.Name, pool.Condition)
	}
	for _, router := range report.Routers {
		addCondition("BGPRouter "+router.Name, router.Condition)
	}
	for _, problem := range report.NodeProblems {
		out.WriteString(s.markedLine(Yellow, markWarning, "Node "+problem.Node+": "+problem.Message))
	}
	for _, service := range report.Services {
		addCondition(service.Key(), service.Condition)
		if service.BetterMethod != "" {
			hint := fmt.Sprintf("%s could have a %s address: berth move -n %s svc/%s",
				service.Key(), service.BetterMethod, service.Namespace, service.Name)
			out.WriteString(s.markedLine(Plain, markHint, hint))
		}
	}
	out.WriteString(s.servingMessages(report.Services))
	return out.String()
}

// conditionMessage returns a line with a condition's message, or "" if all is well.
func (s Style) conditionMessage(subject string, condition status.Condition) string {
	color := conditionColor(condition)
	if color == Green {
		return ""
	}
	mark := markWarning
	if color == Red {
		mark = markError
	}
	text := cmp.Or(condition.Message, "the controller has not reported on it yet")
	if !strings.HasPrefix(text, subject+" ") {
		text = subject + ": " + text
	}
	return s.markedLine(color, mark, text)
}

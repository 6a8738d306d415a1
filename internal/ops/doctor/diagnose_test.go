package doctor

import (
	"reflect"
	"slices"
	"testing"

	"berth.dev/berth/internal/base/remedy"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/ops/status/dial"
)

func TestCausesHideSymptomsServiceByService(t *testing.T) {
	catalog := []Check{
		{ID: "cause", Hides: []string{"symptom"}},
		{ID: "symptom"},
		{ID: "note"},
		{ID: "fallback", Fallback: true},
	}
	findings := []Finding{
		{ID: "cause", Severity: Error, Services: []string{"a"}},
		{ID: "symptom", Severity: Error, Services: []string{"a", "b"}},
		{ID: "note", Severity: Warning, Services: []string{"c"}},
		{ID: "fallback", Severity: Error, Services: []string{"a", "b", "c"}},
	}

	got := hideSymptoms(findings, catalog)

	want := []Finding{
		{ID: "cause", Severity: Error, Services: []string{"a"}, Explains: []string{"symptom"}},
		{ID: "symptom", Severity: Error, Services: []string{"b"}},
		{ID: "note", Severity: Warning, Services: []string{"c"}},
		{ID: "fallback", Severity: Error, Services: []string{"c"}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAConditionsCauseIsTheEvidenceAndItsFixIsTheFix(t *testing.T) {
	detail := plan.Detail{Cause: "No node answers for 192.0.2.1: eth0 is down on n1.", Fix: "Bring the interface up."}

	got := findingFromCondition(model.Condition{Message: detail.Cause + " " + detail.Fix}, detail)

	want := Finding{Evidence: []string{detail.Cause}, Fix: remedy.New(detail.Fix)}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// If the controller runs outside a Deployment, doctor prefers the stored condition, which is only a string.
func TestAStoredConditionIsStillTracedToItsRouter(t *testing.T) {
	f := newFixture(t)
	bgpCluster(f)
	f.failSession(model.SessionWrongASN)
	f.Berth.Deployed = false
	f.storeCondition(model.ReasonSessionDown, "No node advertises the address.")

	findings := Diagnose(f.facts()).Findings

	checkCase{id: "bgp-wrong-asn", says: []string{"BGPRouter tor"}}.expectFinding(t, findings)
}

func TestACheckIsSkippedAndListedIfItsSourceCannotBeRead(t *testing.T) {
	f := newFixture(t)
	k3sCluster(f)
	f.EndpointSlices = nil
	f.SourceErrors = map[Source]string{SourceEndpoints: "you may not read them"}

	report := Diagnose(f.facts())

	if len(report.Findings) > 0 {
		t.Errorf("doctor finds:\n%s", describeFindings(report.Findings))
	}
	if len(report.NotChecked) != 1 || !slices.Contains(report.NotChecked[0].Checks, "endpoints-missing") {
		t.Errorf("doctor leaves %v unchecked", report.NotChecked)
	}
}

func TestAFindingIsAttachedToTheHopOfItsStage(t *testing.T) {
	f := newFixture(t)
	berthCluster(f)
	f.recordDial(dial.Refused)

	got := Diagnose(f.facts()).Services

	want := []Path{{Service: "default/web", Ports: []string{"80/TCP"}, State: StateBroken, Hops: []Hop{
		{Stage: StageController, State: StateOK, Detail: "berth"},
		{Stage: StageAddress, State: StateOK, Detail: poolAddress},
		{Stage: StageHolder, State: StateOK, Detail: "held by n1"},
		{Stage: StageNodes, State: StateOK, Detail: "1 node"},
		{Stage: StageProxy, State: StateOK, Detail: "kube-proxy"},
		{Stage: StageEndpoints, State: StateOK, Detail: "1 endpoint, served by n1"},
		{Stage: StageDial, State: StateBroken, Detail: "refused on 192.0.2.200:80", Findings: []int{0}},
	}, ServingNodes: []string{"n1"}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

// Scripts iterate over these lists, so they must not be null.
func TestAnEmptyReportKeepsItsJSONForm(t *testing.T) {
	const want = `{"schemaVersion":1,"cluster":{"nodes":0,"controllers":[]},` +
		`"services":[],"findings":[],"notChecked":[]}`
	if got := toJSON(Diagnose(&Facts{})); got != want {
		t.Errorf("got %s", got)
	}
}

package kube

import (
	"testing"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/model"
)

func TestAReportSaysWhetherItsNodeIsInAHandover(t *testing.T) {
	for _, mode := range []string{"", model.HandoverAnswered, model.HandoverBound} {
		in := &v1alpha1.NodeReport{Report: v1alpha1.Report{Version: "v1"}}
		in.Annotations = map[string]string{model.AnnotationHandover: mode}
		if got := NodeReportFromAPI(in).Handover; got != (mode != "") {
			t.Errorf("Handover is %t for %q", got, mode)
		}
	}
}

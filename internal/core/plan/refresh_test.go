package plan

import (
	"slices"
	"testing"

	"berth.dev/berth/internal/core/model"
)

func TestARefusedServiceStillRestrictsItsClients(t *testing.T) {
	cases := map[string]func(*fixture){
		"a port conflict on a shared address": func(f *fixture) {
			f.annotate(model.AnnotationShare, "k")
			f.serveFromPool()
			other := f.service("other")
			other.Ports = tcp(81)
			other.Annotations[model.AnnotationShare] = "k"
			f.converge()
			f.web().Ports = tcp(80, 81)
		},
		"node addresses without agents": func(f *fixture) {
			f.converge()
			f.Reports = nil
		},
		"refused node addresses": func(f *fixture) {
			f.converge()
			f.Reports = nil
			f.web().Ports = tcp(80, 81)
			f.web().Ingress[0].Proxy = false
		},
		"a cloud's address while the cloud is silent": func(f *fixture) {
			f.serveFromPool()
			f.Pools = nil
			f.Cloud = true
			f.Allocations[0].Pool = model.CloudPoolName
			f.annotate(model.AnnotationMethod, string(model.MethodCloud))
		},
	}
	for name, setUp := range cases {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			setUp(f)
			ranges := []string{"192.0.2.0/24"}
			f.web().SourceRanges = ranges
			f.web().Local = true
			f.web().ClientAffinity = true
			f.converge()

			var use model.ServiceUse
			if len(f.NodeServices) > 0 {
				use = f.NodeServices[0].ServiceUse
			} else {
				use = f.Allocations[0].Services[f.Allocations[0].ServiceIndex(web)]
			}
			isCurrent := slices.Equal(use.SourceRanges, ranges) && use.Local &&
				use.SessionAffinity == model.AffinityClientIP
			if !isCurrent || len(use.Ports) != 1 {
				t.Errorf("the entry is %+v", use)
			}
		})
	}
}

func TestAnInvalidPoolTurnsSteeringOff(t *testing.T) {
	mistakes := map[string]func(*model.Pool){
		"addresses": func(p *model.Pool) { p.Addresses = []string{"typo"} },
		"selector":  func(p *model.Pool) { p.NodeSelectors = model.Selectors{{Labels: map[string]string{"?": ""}}} },
	}
	for name, mistake := range mistakes {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			steer(f)
			mistake(&f.Pools[0])
			turnSteeringOff(f)
			f.converge()
			if alloc := f.Allocations[0]; !alloc.SteeringOff || alloc.NodeSelectors != nil {
				t.Errorf("got %+v", alloc)
			}
		})
	}
}

package main

import "testing"

func TestClusterDomainIsTheOneThatThePodSearches(t *testing.T) {
	for resolver, want := range map[string]string{
		"search shop.svc.corp.example svc.corp.example corp.example\nnameserver 10.96.0.10\n": "corp.example",
		"nameserver 10.96.0.10\nsearch a.svc.k8s. svc.k8s. k8s. svc.other.example":            "k8s",
		"# search svc.old\nsearch office.example\n":                                           "cluster.local",
		"": "cluster.local",
	} {
		if got := searchedDomain([]byte(resolver)); got != want {
			t.Errorf("%q gives %s, want %s", resolver, got, want)
		}
	}
}

package cluster_test

import (
	"testing"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/internal/conformance"
)

// Each case gets a cluster of three, and a node that leads only some partitions.
func TestConformance(t *testing.T) {
	open := func(t *testing.T) *furrow.Broker { return newTrio(t).start(1, 2, 3).nodes[3].Broker() }
	conformance.Run(t, open, conformance.Capabilities{Furrow: true})
}

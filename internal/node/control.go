package node

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/furrow/furrow/fault"
	"github.com/furrow/furrow/internal/metadata"
)

// Order is a change that an operator sends through Kafka's port, as JSON.
// Exactly one field is set. A request that changes nothing asks for the status.
type Order struct {
	AddNode     *metadata.AddNode     `json:"addNode,omitempty"`
	ReplaceNode *metadata.ReplaceNode `json:"replaceNode,omitempty"`
	ForceLeader *metadata.ForceLeader `json:"forceLeader,omitempty"`
}

// Carry commits an order.
func (n *Node) Carry(ctx context.Context, order Order) error {
	return n.Propose(ctx, metadata.Command{AddNode: order.AddNode, ReplaceNode: order.ReplaceNode, ForceLeader: order.ForceLeader})
}

func (c *clients) Control(ctx context.Context, change bool, request []byte) ([]byte, error) {
	if !change {
		ctx, cancel := context.WithTimeout(ctx, 2*c.node.config.FailureTimeout)
		defer cancel()
		return c.node.Status(ctx)
	}
	var order Order
	if err := json.Unmarshal(request, &order); err != nil || order == (Order{}) {
		return nil, fmt.Errorf("%w: an order that this node does not know", fault.ErrInvalid)
	}
	if err := c.requireQuorum(ctx); err != nil {
		return nil, err
	}
	return nil, c.node.Carry(ctx, order)
}

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPartitionOutlivesItsLeadersDisk(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	require.Equal(t, `node 2 leads, [1 2 3] are in sync: sent "tea" at offset 0
node 2 stops, and loses its disk
node 1 leads, [1 3] are in sync: sent "coffee" at offset 1
node 2 starts empty, and catches up
node 2 leads, [1 2 3] are in sync: sent "scones" at offset 2
read "tea" at offset 0
read "coffee" at offset 1
read "scones" at offset 2
`, out.String())
}

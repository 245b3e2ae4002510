package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestThePromotedFollowerHasWhatWasSent(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), nil, &out))
	require.Equal(t, `the follower is in sync
sent partition 0 offset 0: ada ordered tea
sent partition 0 offset 1: grace ordered coffee
sent partition 0 offset 2: ken ordered toast
stopped the leader
promoted the follower
read partition 0 offset 0: ada ordered tea
read partition 0 offset 1: grace ordered coffee
read partition 0 offset 2: ken ordered toast
`, out.String())
}

func TestGivenDirectoriesEndWithTheSameSegment(t *testing.T) {
	dirs := []string{t.TempDir(), t.TempDir()}
	require.NoError(t, run(t.Context(), dirs, io.Discard))
	segment := func(dir string) []byte {
		data, err := os.ReadFile(filepath.Join(dir, "topics", "orders", "0", "00000000000000000000.kafka"))
		require.NoError(t, err)
		return data
	}
	require.NotEmpty(t, segment(dirs[0]))
	require.Equal(t, segment(dirs[0]), segment(dirs[1]))
	require.ErrorContains(t, run(t.Context(), dirs, io.Discard), "needs an empty directory")
	require.ErrorContains(t, run(t.Context(), dirs[:1], io.Discard), "usage")
}

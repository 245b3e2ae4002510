package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatWasSentIsReadAfterARestart(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	assert.Equal(t, `sent partition 2 offset 0: ada ordered tea
sent partition 0 offset 0: grace ordered coffee
sent partition 2 offset 1: ada ordered scones
sent partition 1 offset 0: ken ordered toast
closed and reopened
read partition 0 offset 0: grace ordered coffee
read partition 1 offset 0: ken ordered toast
read partition 2 offset 0: ada ordered tea
read partition 2 offset 1: ada ordered scones
`, out.String())
}

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBalancesSurviveRestartsWithoutAReplay(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	require.Equal(t, `loaded map[] from 0 records
  event 0: ada +100
  event 1: grace +50
  event 2: ada -30
  event 3: ken +5
loaded map[ada:70 grace:50 ken:5] from 3 records
  event 4: grace +25
  event 5: ken closed
loaded map[ada:70 grace:75] from 3 records
`, out.String())
}

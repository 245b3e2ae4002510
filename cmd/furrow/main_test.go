package main

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

// TestMain puts this binary on the PATH as "furrow", so that every test runs
// the command as a process of its own.
func TestMain(m *testing.M) {
	// Under -race, each of those processes would linger for a second.
	cobra.CheckErr(os.Setenv("GORACE", "atexit_sleep_ms=0"))
	testscript.Main(m, map[string]func(){"furrow": main})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits STATUS COMMAND... runs a command that must fail with that status.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				if err := ts.Exec(args[1], args[2:]...); err == nil || err.Error() != "exit status "+args[0] {
					ts.Fatalf("want exit status %s, got %v", args[0], err)
				}
			},
			// write FILE TEXT writes the text, with Go's escapes.
			"write": func(ts *testscript.TestScript, _ bool, args []string) {
				text, err := strconv.Unquote(`"` + strings.ReplaceAll(args[1], `"`, `\"`) + `"`)
				ts.Check(err)
				ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o600))
			},
		},
	})
}

func TestEveryCommandHasAnExample(t *testing.T) {
	for commands := []*cobra.Command{rootCommand()}; len(commands) > 0; commands = commands[1:] {
		cmd := commands[0]
		require.Contains(t, cmd.Example, cmd.CommandPath())
		commands = append(commands, cmd.Commands()...)
	}
}

// tryFurrow runs the command to its end.
func tryFurrow(t testing.TB, input string, args ...string) (stdout, stderr string, status int) {
	var out, problems strings.Builder
	cmd := exec.CommandContext(t.Context(), "furrow", args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &problems
	if err := cmd.Run(); err != nil {
		require.ErrorAs(t, err, new(*exec.ExitError))
	}
	return out.String(), problems.String(), cmd.ProcessState.ExitCode()
}

// runFurrow returns the output of a command that must succeed.
func runFurrow(t testing.TB, input string, args ...string) string {
	stdout, stderr, status := tryFurrow(t, input, args...)
	require.Zero(t, status, stderr)
	return stdout
}

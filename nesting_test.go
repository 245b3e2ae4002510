package furrow_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/log"
	"github.com/furrow/furrow/partition"
	"github.com/furrow/furrow/topic"
)

func TestNothingIsWrittenInsideAnotherStore(t *testing.T) {
	outer, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	b, other := openDir(t, outer, furrow.Options{}), openDir(t, t.TempDir(), furrow.Options{})
	_, err = ordersProducer(t, b, topic.Config{}, furrow.ProducerOptions{}).Send(t.Context(), valueOf("kept"))
	require.NoError(t, err)

	missing := []string{filepath.Join(outer, "inner"), filepath.Join(outer, "topics", "inner"), filepath.Join(outer, "topics", "orders", "a", "b")}
	if link := filepath.Join(t.TempDir(), "link"); os.Symlink(filepath.Join(outer, "topics"), link) == nil { // Windows may not allow it
		missing = append(missing, filepath.Join(link, "inner"))
	}
	for _, dir := range append(missing, filepath.Join(outer, "topics", "orders", "0")) {
		_, storeErr := furrow.Open(dir, furrow.Options{})
		_, logErr := log.Open(dir, log.Options{})
		_, partitionErr := partition.Open(dir, partition.Options{})
		for _, err := range []error{storeErr, logErr, partitionErr, other.Backup(t.Context(), dir, furrow.BackupOptions{})} {
			assert.ErrorIs(t, err, furrow.ErrInvalid, dir)
			assert.ErrorContains(t, err, "inside the store "+strconv.Quote(outer), dir)
		}
	}
	for _, dir := range missing {
		assert.NoDirExists(t, dir)
	}
	assert.Equal(t, []string{"kept"}, ordersValues(t, b, 0))
}

func TestAStoreThatWasMovedIntoAnotherCanBeRead(t *testing.T) {
	outer, inner := t.TempDir(), filepath.Join(t.TempDir(), "inner")
	openDir(t, outer, furrow.Options{})
	require.NoError(t, openDir(t, inner, furrow.Options{}).Close())
	moved := filepath.Join(outer, "inner")
	require.NoError(t, os.Rename(inner, moved))
	_, err := furrow.Open(moved, furrow.Options{})
	assert.ErrorIs(t, err, furrow.ErrInvalid)
	assert.NoError(t, openDir(t, moved, furrow.Options{ReadOnly: true}).Health())
}

func TestAProjectsOwnFurrowJSONMakesNoStore(t *testing.T) {
	project := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(project, "furrow.json"), []byte(`{"dir": "data"}`), 0o600))
	assert.NoError(t, openDir(t, filepath.Join(project, "data"), furrow.Options{}).Health())
}

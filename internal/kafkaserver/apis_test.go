package kafkaserver

import (
	"fmt"
	"os"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/furrow/furrow/internal/kafkaserver/wiretest"
)

// fill gives every array two elements, and every string some text.
func fill(value reflect.Value) {
	switch value.Kind() {
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fill(value.Elem())
	case reflect.Struct:
		for field, inner := range value.Fields() {
			if field.IsExported() && field.Name != "Version" {
				fill(inner)
			}
		}
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 2, 2))
		fill(value.Index(0))
		fill(value.Index(1))
	case reflect.String:
		value.SetString("text")
	case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		value.SetInt(0x55)
	default:
	}
}

func elementsIn(value reflect.Value) (count int) {
	if value.Kind() == reflect.Struct {
		for _, inner := range value.Fields() {
			count += elementsIn(inner)
		}
	} else if value.Kind() == reflect.Slice && value.Type().Elem().Kind() != reflect.Uint8 {
		for i := range value.Len() {
			count += 1 + elementsIn(value.Index(i))
		}
	}
	return count
}

func TestShapesCountWhatKmsgDecodes(t *testing.T) {
	for key, a := range apisOf(lone{}) {
		for version := a.minVersion; version <= a.maxVersion; version++ {
			sent, received := kmsg.RequestForKey(key), kmsg.RequestForKey(key)
			fill(reflect.ValueOf(sent).Elem())
			sent.SetVersion(version)
			received.SetVersion(version)
			require.True(t, !sent.IsFlexible() || key == int16(kmsg.ApiVersions))
			body := sent.AppendTo(nil)
			require.NoError(t, received.ReadFrom(body))
			count, err := countElements(a.shape(version), body)
			require.NoError(t, err)
			require.Equal(t, elementsIn(reflect.ValueOf(received).Elem()), count, "%s v%d", kmsg.NameForKey(key), version)
		}
	}
}

func TestEveryAdvertisedVersionIsAnswered(t *testing.T) {
	for key, a := range apisOf(lone{}) {
		inBubble(t, Policy{}, func(t *testing.T, b *broker) {
			request := wiretest.Samples(t, "orders", "billing")[key]
			for version := a.minVersion; version <= a.maxVersion; version++ {
				request.SetVersion(version)
				require.Equal(t, key, wiretest.Do[kmsg.Response](b.dial(), request).Key())
			}
		})
	}
}

func TestManualListsEveryAdvertisedVersion(t *testing.T) {
	manual, err := os.ReadFile("../../docs/kafka.md")
	require.NoError(t, err)
	for key, a := range apisOf(lone{}) {
		require.Contains(t, string(manual), fmt.Sprintf(" | %d | %d-%d | ", key, a.minVersion, a.maxVersion), kmsg.NameForKey(key))
	}
}

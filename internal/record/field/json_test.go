package field_test

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record/field"
)

func TestToJSONWritesEachNumberStyle(t *testing.T) {
	table := field.Table{
		{Name: "a", Value: []any{1.0, float32(0.1), field.Decimal{Scale: 2, Value: 150}, math.Inf(1), []byte("x")}},
		{Name: "a", Value: "repeated"},
		{Name: "b", Value: field.Table{{Name: "c", Value: int32(1)}}},
	}
	for style, want := range map[field.NumberStyle]string{
		field.ShortestNumbers: `{"a":[1,0.1,150e-2,"+Inf","x"],"b":{"c":1}}`,
		field.MarkFloats:      `{"a":[1.0,0.10000000149011612,1.5,"+Inf","x"],"b":{"c":1}}`,
	} {
		text, err := json.Marshal(table.ToJSON(style))
		require.NoError(t, err)
		require.Equal(t, want, string(text))
	}
}

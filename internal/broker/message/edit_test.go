package message

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record/field"
)

func TestAHeaderIsTextUnlessItHasAType(t *testing.T) {
	for text, want := range map[string]field.Field{
		"a=1":                      {Name: "a", Value: "1"},
		"a=":                       {Name: "a", Value: ""},
		"a=b:int=c":                {Name: "a", Value: "b:int=c"},
		"urn:x:string=y":           {Name: "urn:x", Value: "y"},
		"a:int=9007199254740993":   {Name: "a", Value: int64(9007199254740993)},
		"a:int32=-7":               {Name: "a", Value: int32(-7)},
		"a:timestamp=5":            {Name: "a", Value: field.Timestamp(5)},
		"a:bool=true":              {Name: "a", Value: true},
		"a:json=null":              {Name: "a"},
		`a:json={"b":[1,2.5,"c"]}`: {Name: "a", Value: field.Table{{Name: "b", Value: []any{int64(1), 2.5, "c"}}}},
	} {
		got, err := ParseHeader(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{
		"secret", "a:integer=1", "a:int=secret", "a:uint8=256", "a:uint32=-1", "a:float=NaN", "a:float32=1e50", "a:json=1 2", "a:json=",
		"a:json=99999999999999999999", "a:json=" + strings.Repeat("[", 5000) + strings.Repeat("]", 5000),
	} {
		_, err := ParseHeader(text)
		require.Error(t, err, text)
		require.NotContains(t, err.Error(), "secret")
	}
}

func FuzzEdit(f *testing.F) {
	f.Add("a:int8=3", []byte("body"))
	f.Add(`a:json={"b":[null,1e3]}`, (&Edit{Remove: []string{"a"}}).Encode(Salt{}))
	f.Fuzz(func(t *testing.T, header string, body []byte) {
		_, _ = ReadEdit(body)
		set, err := ParseHeader(header)
		if err != nil || len(set.Name) > field.MaxShortString {
			return
		}
		stored := (&Edit{Set: field.Table{set}, Body: body, HasBody: true}).Encode(Salt{})
		read, err := ReadEdit(stored)
		require.NoError(t, err)
		require.Equal(t, stored, read.Encode(Salt{}))
	})
}

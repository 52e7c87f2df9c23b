package rabbitmq

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"

	"github.com/spoormq/spoor/internal/text/pattern"
)

const (
	defaultPageSize = 100
	maxPageSize     = 500
)

// A listing is a list that RabbitMQ's parameters can filter, sort, page and
// cut down to columns. It holds one item's object at a time, since those are large.
type listing[T any] struct {
	items []T
	name  func(T) string
	show  func(T) object
}

func (l listing[T]) answer(c *call) (any, error) {
	query, total := c.r.URL.Query(), len(l.items)
	if err := l.filter(query.Get("name"), query.Get("use_regex") == "true"); err != nil {
		return nil, err
	}
	if by := query.Get("sort"); by != "" {
		l.sort(by)
	}
	if query.Get("sort_reverse") == "true" {
		slices.Reverse(l.items)
	}
	if !query.Has("page") {
		return streamed(func(w io.Writer) error { return l.write(c, w) }), nil
	}

	page, _ := strconv.Atoi(query.Get("page"))
	size, _ := strconv.Atoi(cmp.Or(query.Get("page_size"), strconv.Itoa(defaultPageSize)))
	if page < 1 || size < 1 || size > maxPageSize {
		return nil, refuse(http.StatusBadRequest, "invalid_pagination_parameters", "page must be 1 or more, and page_size from 1 to %d", maxPageSize)
	}
	filtered := len(l.items)
	pages := (filtered + size - 1) / size
	if page > max(pages, 1) {
		return nil, refuse(http.StatusBadRequest, "page_out_of_range", "there is no page %d: %d items make %d of size %d", page, filtered, pages, size)
	}
	l.items = l.items[(page-1)*size : min(page*size, filtered)]
	return streamed(func(w io.Writer) error {
		fmt.Fprintf(w, `{"total_count":%d,"filtered_count":%d,"item_count":%d,"page":%d,"page_count":%d,"page_size":%d,"items":`,
			total, filtered, len(l.items), page, pages, size)
		err := l.write(c, w)
		fmt.Fprint(w, "}")
		return err
	}), nil
}

// filter keeps the items whose names hold a text or match a pattern, in either case of letters.
func (l *listing[T]) filter(text string, isPattern bool) error {
	if text == "" {
		return nil
	}
	if !isPattern {
		text = regexp.QuoteMeta(text)
	}
	p, err := pattern.Compile("(?i)" + text)
	var budget pattern.Budget
	l.items = slices.DeleteFunc(l.items, func(item T) bool {
		var matched bool
		if err == nil {
			matched, err = budget.Match(p, l.name(item))
		}
		return !matched
	})
	if err != nil {
		return badRequest("name: %v", err)
	}
	return nil
}

func (l *listing[T]) sort(by string) {
	type keyed struct {
		item   T
		number float64
		text   string
	}
	all := make([]keyed, len(l.items))
	for i, item := range l.items {
		switch v := fieldAt(l.show(item), by).(type) {
		case nil:
			all[i] = keyed{item: item}
		case string:
			all[i] = keyed{item: item, text: v}
		default:
			text := fmt.Sprint(v)
			number, _ := strconv.ParseFloat(text, 64)
			all[i] = keyed{item, number, text}
		}
	}
	slices.SortStableFunc(all, func(a, b keyed) int { return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.text, b.text)) })
	for i := range all {
		l.items[i] = all[i].item
	}
}

func (l *listing[T]) write(c *call, w io.Writer) error {
	wanted := c.selection()
	return writeArray(w, len(l.items), func(i int) error { return json.NewEncoder(w).Encode(wanted.apply(l.show(l.items[i]))) })
}

// writeArray needs a writer that keeps its first error, as a buffer does.
func writeArray(w io.Writer, n int, writeItem func(int) error) error {
	fmt.Fprint(w, "[")
	for i := range n {
		if i > 0 {
			fmt.Fprint(w, ",")
		}
		if err := writeItem(i); err != nil {
			return err
		}
	}
	_, err := fmt.Fprint(w, "]")
	return err
}

// first answers with the first item, of which there must be one.
func (l listing[T]) first(*call) (any, error) {
	if len(l.items) == 0 {
		return nil, errNotFound
	}
	return l.show(l.items[0]), nil
}

// objects lists what is small enough to be shown beforehand.
func objects(all []object) listing[object] {
	return listing[object]{
		all, func(o object) string { name, _ := o["name"].(string); return name }, func(o object) object { return o },
	}
}

// handlersOf returns the handlers for all that a path selects, and for the one thing that it names.
func handlersOf[T any](find func(*call) (listing[T], error)) (all, one handler) {
	with := func(answer func(listing[T], *call) (any, error)) handler {
		return func(c *call) (any, error) {
			l, err := find(c)
			if err != nil {
				return nil, err
			}
			return answer(l, c)
		}
	}
	return with(listing[T].answer), with(listing[T].first)
}

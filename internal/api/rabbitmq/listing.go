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

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/text/pattern"
)

const (
	defaultPageSize = 100
	maxPageSize     = 500
)

// A listing is a list that RabbitMQ's query parameters can filter, sort, page and reduce to columns. It builds one
// item's JSON object at a time, since those are large.
type listing[T any] struct {
	items []T
	name  func(T) string
	show  func(T) object
	// searched, if set, is a cheaper show with only the fields that a filter looks at.
	searched func(T) object
	// inVHost is for items that have no field for their virtual host.
	inVHost func(T, string) bool
}

func newListing[T any](items []T, name func(T) string, show func(T) object) listing[T] {
	return listing[T]{items: items, name: name, show: show}
}

func (l listing[T]) respond(req *request) (any, error) {
	query, total := req.URL.Query(), len(l.items)
	if err := l.filter(query.Get("name"), query.Get("use_regex") == "true"); err != nil {
		return nil, err
	}
	if err := l.search(query); err != nil {
		return nil, err
	}
	if by := query.Get("sort"); by != "" {
		l.sort(by)
	}
	if query.Get("sort_reverse") == "true" {
		slices.Reverse(l.items)
	}
	if !query.Has("page") {
		return httpport.Streamed(func(w io.Writer) error { return l.write(req, w) }), nil
	}

	page, _ := strconv.Atoi(query.Get("page"))
	size, _ := strconv.Atoi(cmp.Or(query.Get("page_size"), strconv.Itoa(defaultPageSize)))
	if page < 1 || size < 1 || size > maxPageSize {
		return nil, httpport.Errorf(http.StatusBadRequest, "invalid_pagination_parameters", "page must be 1 or more, and page_size from 1 to %d", maxPageSize)
	}
	filtered := len(l.items)
	pages := (filtered + size - 1) / size
	if page > max(pages, 1) {
		return nil, httpport.Errorf(http.StatusBadRequest, "page_out_of_range", "there is no page %d: %d items make %d of size %d", page, filtered, pages, size)
	}
	l.items = l.items[(page-1)*size : min(page*size, filtered)]
	return httpport.Streamed(func(w io.Writer) error {
		fmt.Fprintf(w, `{"total_count":%d,"filtered_count":%d,"item_count":%d,"page":%d,"page_count":%d,"page_size":%d,"items":`,
			total, filtered, len(l.items), page, pages, size)
		err := l.write(req, w)
		fmt.Fprint(w, "}")
		return err
	}), nil
}

// filter keeps the items whose names contain a text or match a pattern, ignoring case.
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
		return httpport.BadRequest("name: %v", err)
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

func (l *listing[T]) write(req *request, w io.Writer) error {
	wanted := req.selection()
	return writeArray(w, len(l.items), func(i int) error { return json.NewEncoder(w).Encode(wanted.apply(l.show(l.items[i]))) })
}

// writeArray needs a writer that remembers its first error, as a bufio.Writer does.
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

// listingOf lists objects that are small enough to be built in advance.
func listingOf(all []object) listing[object] {
	return newListing(all, func(o object) string { name, _ := o["name"].(string); return name }, func(o object) object { return o })
}

// list returns the handler that responds with all items that find returns.
func list[T any](find func(*request) (listing[T], error)) handler {
	return func(req *request) (any, error) {
		l, err := find(req)
		if err != nil {
			return nil, err
		}
		return l.respond(req)
	}
}

// one returns the handler that responds with the first item that find returns, or with 404.
func one[T any](find func(*request) (listing[T], error)) handler {
	return func(req *request) (any, error) {
		l, err := find(req)
		if err != nil || len(l.items) == 0 {
			return nil, cmp.Or(err, httpport.ErrNotFound)
		}
		return l.show(l.items[0]), nil
	}
}

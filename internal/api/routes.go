package api

import (
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/recovery/attest"
	"github.com/spoormq/spoor/replay"
)

// The paths, their parameters and their responses must stay compatible with earlier releases: a command may be of
// another version than the broker, and a follower forwards requests to a leader that may be too.
const (
	pathEvents     = "/api/history/events"
	pathFollow     = "/api/history/events/follow"
	pathTrace      = "/api/history/trace"
	pathContents   = "/api/history/contents"
	pathDeliveries = "/api/history/deliveries"
	pathTop        = "/api/history/top"
	pathConsumers  = "/api/history/consumers"
	pathState      = "/api/history/state"
	pathMessages   = "/api/history/messages"
	pathPostmortem = "/api/history/postmortem"
	pathOperations = "/api/history/operations"
	pathAccess     = "/api/access"
	pathChanges    = "/api/changes"
	pathCluster    = "/api/cluster"

	pathHead         = "/api/head"
	pathVerify       = "/api/verify"
	pathDefinitions  = "/api/definitions"
	pathPin          = "/api/pin"
	pathNoteBackup   = "/api/note-backup"
	pathDamagedFiles = "/api/damaged-files"
	pathRepair       = "/api/repair"
	pathRepairPart   = "/api/repair-part"
)

// useSameVersion ends the error for a request that the broker does not understand.
const useSameVersion = "if this command is newer than the broker, use the same version"

// These limit the body of a request on the admin socket, in bytes. A handler with noLimit sets its own.
const (
	maxRequestSize = 1 << 20
	noLimit        = math.MaxInt64
)

type route struct {
	method, path string
	// role is what a user of the HTTP port needs. The admin socket has no login.
	role    httpport.Role
	handler handler
}

// sharedRoutes returns the routes of both the admin socket and the HTTP port. docs/openapi.yaml describes them.
func sharedRoutes(b *backend) []route {
	const get, post = http.MethodGet, http.MethodPost
	events := handle(b, decodeFilter, servePackedEvents)
	if b.onHTTPPort {
		events = handle(b, decodeEvents, serveEvents)
	}
	return slices.Concat(failureRoutes(b), flowRoutes(b), topologyRoutes(b), statsRoutes(b), schemaRoutes(b), []route{
		{get, pathEvents, httpport.Management, events},
		{get, pathFollow, httpport.Management, handle(b, decodeFilter, serveFollow)},
		{get, pathTrace, httpport.Management, handle(b, decoder(selectorParameters), serveTrace)},
		{get, pathContents, httpport.Management, handleList(b, decoder(selectorParameters), Source.Contents)},
		{get, pathDeliveries, httpport.Management, handleList(b, decodeFilter, Source.Deliveries)},
		{get, pathTop, httpport.Management, handle(b, decodeTop, serveTop)},
		{get, pathConsumers, httpport.Management, handle(b, decodeFilter, serveConsumers)},
		{get, pathState, httpport.Management, handleOne(b, decoder(scopeParameters), Source.State)},
		{get, pathMessages, httpport.Management, handleList(b, decodeMessages, Source.MatchingMessages)},
		{get, pathPostmortem, httpport.Management, handleOne(b, decoder(pointParameters), Source.Postmortem)},
		{post, pathOperations, httpport.Management, handle(b, decodeOperation, serveOperation)},
		{get, pathAccess, httpport.Administrator, handle(b, decodeNothing, serveAccess)},
		{post, pathChanges, httpport.Administrator, handle(b, decoder(changeParameters), serveChange)},
		{get, pathCluster, httpport.Monitoring, handle(b, decodeNothing, serveClusterStatus)},
	})
}

// socketHandler serves the shared routes and those that only the admin socket has.
//
// A follower forwards every request but a GET to its leader. So a request about this node's own files is a GET even if
// it has a body, and so is pathNoteBackup, which must not wait while there is no leader.
func socketHandler(b *backend) http.Handler {
	mux, repairs := http.NewServeMux(), &repairHandler{}
	add := func(pattern string, maxBody int64, h http.Handler) {
		mux.Handle(pattern, http.MaxBytesHandler(h, maxBody))
	}
	for _, r := range sharedRoutes(b) {
		add(r.method+" "+r.path, maxRequestSize, r.handler)
	}
	add("GET "+pathHead, maxRequestSize, handle(b, decodeNothing, serveHead))
	add("GET "+pathVerify, noLimit, handle(b, decoder(verifyParameters), serveVerify))
	add("POST "+pathCluster, maxRequestSize, handle(b, decoder(clusterChangeParameters), serveClusterChange))
	add("GET "+pathDefinitions, maxRequestSize, handle(b, decoder(exportParameters), serveExport))
	add("POST "+pathDefinitions, noLimit, handle(b, decoder(importParameters), serveImport))
	add("GET "+pathPin, maxRequestSize, handle(b, decodePin, servePin))
	add("GET "+pathNoteBackup, maxRequestSize, handle(b, decodeNothing, serveNoteBackup))
	add("GET "+pathDamagedFiles, maxRequestSize, handle(b, decodeSuspect, serveDamagedFiles))
	add("GET "+pathRepair, maxRepairBody, handle(b, decodeNothing, repairs.serveRepair))
	add("GET "+pathRepairPart, maxRepairBody, http.HandlerFunc(repairs.receivePart))
	return mux
}

// Routes returns Spoor's own routes for the HTTP port. Each shows and does only what the user's permissions allow.
func Routes(n *engine.Engine, services Services) (all []httpport.Route) {
	for _, r := range sharedRoutes(&backend{engine: n, services: services, onHTTPPort: true}) {
		all = append(all, httpport.Route{
			Method: r.method, Path: r.path, Role: r.role, Handler: r.handler.serveUser,
			Expensive: strings.HasPrefix(r.path, "/api/history/"), NodeLocal: r.path == pathCluster,
		})
	}
	return all
}

func servePackedEvents(r *request, f replay.Filter, out *stream[packedEvent]) error {
	return r.source.Events(r.Context(), f, func(e replay.Event) error { return out.send(pack(e)) })
}

// promptMatches is how many of a search's matches are sent one by one. Later ones wait for a full buffer, or for a report of progress.
const promptMatches = 1000

// serveEvents sends the matches of an expression as they are found, since they may be far apart.
func serveEvents(r *request, f replay.Filter, out *stream[replay.Event]) error {
	sent := 0
	return r.source.Events(r.Context(), f, func(e replay.Event) error {
		if sent++; f.Where != "" && sent <= promptMatches {
			return out.sendNow(e)
		}
		return out.send(e)
	})
}

func serveFollow(r *request, f replay.Filter, out *stream[replay.Event]) error {
	return r.source.Follow(r.Context(), f, out.sendNow)
}

func serveTrace(r *request, s replay.Selector, out *stream[traceItem]) error {
	copies, err := r.source.Trace(r.Context(), s, func(e replay.Event) error { return out.send(traceItem{Event: &e}) })
	for i := 0; err == nil && i < len(copies); i++ {
		err = out.send(traceItem{Copy: &copies[i]})
	}
	return err
}

func serveTop(r *request, q topQuery, out *stream[replay.Rank]) error {
	return out.sendAll(r.source.Top(r.Context(), q.filter, q.by))
}

func serveConsumers(r *request, f replay.Filter, out *stream[replay.Consumer]) error {
	return out.sendAll(r.source.Consumers(r.Context(), f))
}

func serveAccess(r *request, _ struct{}, out *stream[replay.Access]) error {
	return out.sendResult(r.source.Access(r.Context()))
}

func serveHead(r *request, _ struct{}, out *stream[attest.Head]) error {
	return out.sendResult(r.source.Head(r.Context()))
}

func serveChange(r *request, c Change, _ *stream[struct{}]) error {
	return r.source.Apply(r.Context(), c)
}

// verifyParameters says whether the request's body has signed heads to check the log against.
func verifyParameters(headsInBody *bool) parameters { return parameters{"heads_in_body": headsInBody} }

func serveVerify(r *request, headsInBody bool, out *stream[recovery.Verification]) (err error) {
	var heads []attest.Head
	if headsInBody {
		if heads, err = attest.AppendHeads(nil, r.Body); err != nil {
			return err
		}
	}
	return out.sendResult(r.source.Verify(r.Context(), heads...))
}

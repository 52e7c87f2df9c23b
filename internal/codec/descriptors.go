package codec

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// The limits on a descriptor set.
const (
	// MaxDescriptorFile is its size as it is given, and MaxDescriptorSet its size without comments and well-known files.
	MaxDescriptorFile = 16 << 20
	MaxDescriptorSet  = 512 << 10
	// Every field's full name repeats that of its message, so memory would grow with the square of a set's size.
	maxFullName        = 512
	maxDescriptorDepth = 32
)

const howToMake = "make one with protoc --include_imports --descriptor_set_out=FILE, or buf build -o FILE"

// wellKnown has the files for which the library's own copy is used, whatever a set has under their names. So a set need not
// include them, and the code for their JSON forms can rely on their fields.
var wellKnown = []protoreflect.FileDescriptor{
	anypb.File_google_protobuf_any_proto, durationpb.File_google_protobuf_duration_proto, emptypb.File_google_protobuf_empty_proto,
	fieldmaskpb.File_google_protobuf_field_mask_proto, structpb.File_google_protobuf_struct_proto,
	timestamppb.File_google_protobuf_timestamp_proto, wrapperspb.File_google_protobuf_wrappers_proto,
	descriptorpb.File_google_protobuf_descriptor_proto,
}

func isWellKnown(t protoreflect.Descriptor) bool { return slices.Contains(wellKnown, t.ParentFile()) }

var (
	protoSource = regexp.MustCompile(`(?m)^\s*((syntax|edition)\s*=|package\s+[\w.]+\s*;|message\s+\w+\s*\{)`)
	jsonSource  = regexp.MustCompile(`^\s*\{\s*"`)
)

// Trim returns a descriptor set without what decoding does not need. Its error says what is wrong with a file that is not one.
func Trim(file []byte) ([]byte, error) {
	set, err := parseSet(file)
	if err != nil {
		return nil, err
	}
	trimmed, err := proto.MarshalOptions{Deterministic: true, AllowPartial: true}.Marshal(set)
	if len(trimmed) > MaxDescriptorSet {
		return nil, fmt.Errorf("the descriptor set has %d KiB without its comments, and the limit is %d KiB; "+
			"make it from only the files that define messages' types, or split it into several schemas", len(trimmed)>>10, MaxDescriptorSet>>10)
	}
	if len(trimmed) == 0 && err == nil {
		err = errNoTypes
	}
	return trimmed, err
}

var errNoTypes = errors.New("the descriptor set defines no message type of its own")

func parseSet(file []byte) (*descriptorpb.FileDescriptorSet, error) {
	if len(file) > MaxDescriptorFile {
		return nil, fmt.Errorf("the file is larger than %d MiB, which is the limit", MaxDescriptorFile>>20)
	}
	set := new(descriptorpb.FileDescriptorSet)
	err := proto.UnmarshalOptions{DiscardUnknown: true, AllowPartial: true, RecursionLimit: maxDescriptorDepth}.Unmarshal(file, set)
	switch {
	case err == nil && len(set.File) > 0 && !slices.ContainsFunc(set.File, func(f *descriptorpb.FileDescriptorProto) bool { return f.GetName() == "" }):
	case len(file) == 0:
		return nil, errors.New("the file is empty, and not a descriptor set; " + howToMake)
	case jsonSource.Match(file):
		return nil, errors.New("the file is JSON, and not a binary descriptor set; " + howToMake)
	case protoSource.Match(file) && !slices.Contains(file, 0):
		return nil, errors.New("the file is .proto source, and not a descriptor set; " + howToMake)
	default:
		return nil, errors.New("the file is not a descriptor set, or is cut short or compressed; " + howToMake)
	}
	// Sets may be concatenated, and then repeat the files that they share.
	seen := map[string]bool{}
	for _, f := range wellKnown {
		seen[f.Path()] = true
	}
	set.File = slices.DeleteFunc(set.File, func(f *descriptorpb.FileDescriptorProto) bool {
		repeated := seen[f.GetName()]
		seen[f.GetName()], f.SourceCodeInfo, f.Service = true, nil, nil
		return repeated
	})
	return set, nil
}

// messageTypes returns the message types of a descriptor set by their full names.
func messageTypes(descriptorSet []byte) (map[string]protoreflect.MessageDescriptor, error) {
	set, err := parseSet(descriptorSet)
	if err != nil {
		return nil, err
	}
	l := linker{unlinked: map[string]*descriptorpb.FileDescriptorProto{}, types: map[string]protoreflect.MessageDescriptor{}}
	for _, f := range wellKnown {
		_ = l.files.RegisterFile(f) // they do not conflict
	}
	for _, f := range set.File {
		l.unlinked[f.GetName()] = f
	}
	for _, f := range set.File {
		if err := l.link(f.GetName(), ""); err != nil {
			return nil, err
		}
	}
	if len(l.types) == 0 {
		return nil, errNoTypes
	}
	return l.types, nil
}

// A linker resolves the files of a set, each after those that it imports.
type linker struct {
	// unlinked has nil for a file whose imports are being linked.
	unlinked map[string]*descriptorpb.FileDescriptorProto
	files    protoregistry.Files
	types    map[string]protoreflect.MessageDescriptor
}

func (l *linker) link(path, importer string) error {
	if _, err := l.files.FindFileByPath(path); err == nil {
		return nil
	}
	f, included := l.unlinked[path]
	switch {
	case !included:
		return fmt.Errorf("the descriptor set lacks %.200q, which %.200q imports; give protoc --include_imports", path, importer)
	case f == nil:
		return fmt.Errorf("the descriptor set is invalid: %.200q imports itself", path)
	case longestName(f.MessageType)+len(f.GetPackage()) > maxFullName:
		return fmt.Errorf("%.200q has a type whose full name is longer than %d bytes", path, maxFullName)
	}
	l.unlinked[path] = nil
	for _, imported := range f.Dependency {
		if err := l.link(imported, path); err != nil {
			return err
		}
	}
	linked, err := protodesc.NewFile(f, &l.files)
	if err == nil {
		err = l.files.RegisterFile(linked)
	}
	if err != nil {
		return fmt.Errorf("the descriptor set is invalid: %.200q: %w", path, err)
	}
	l.add(linked.Messages())
	return nil
}

func (l *linker) add(types protoreflect.MessageDescriptors) {
	for i := range types.Len() {
		if t := types.Get(i); !t.IsMapEntry() {
			l.types[string(t.FullName())] = t
			l.add(t.Messages())
		}
	}
}

func longestName(types []*descriptorpb.DescriptorProto) (n int) {
	for _, t := range types {
		n = max(n, 1+len(t.GetName())+longestName(t.NestedType))
	}
	return n
}

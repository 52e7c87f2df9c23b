package wire

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestErrorText(t *testing.T) {
	if got := Errorf(NotFound, "no queue '%s'", "q").Error(); got != "404 NOT_FOUND - no queue 'q'" {
		t.Errorf("got %q", got)
	}
	fits := strings.Repeat("a", 255-len("NOT_FOUND - "))
	if got := Errorf(NotFound, "%s", fits).Text; got != "NOT_FOUND - "+fits {
		t.Errorf("a text of 255 bytes became %q", got)
	}
	for pad := range utf8.UTFMax {
		got := Errorf(NotFound, "%s%s", fits[:pad], strings.Repeat("🦊", 100)).Text
		if len(got) > 255 || len(got) < 252 || !strings.HasSuffix(got, "🦊...") || !utf8.ValidString(got) {
			t.Errorf("cut to %d bytes: %q", len(got), got)
		}
	}
}

func TestWhatAnErrorCloses(t *testing.T) {
	for code, want := range map[uint16]bool{
		AccessRefused: false, NotFound: false, ResourceLocked: false, PreconditionFailed: false,
		ConnectionForced: true, FrameError: true, ChannelError: true, NotAllowed: true, InternalError: true,
	} {
		if got := (&Error{Code: code}).ClosesConnection(); got != want {
			t.Errorf("%d: ClosesConnection is %v", code, got)
		}
	}
}

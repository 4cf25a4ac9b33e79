package batch

import "testing"

func TestNotesFollowTheirMessagesAndAreCounted(t *testing.T) {
	var builder Builder
	for i := range 4 {
		if builder.Add(make([]byte, 100)); i == 1 || i == 2 {
			builder.Annotate(Note{Data: i, Repeat: i == 2})
		}
	}
	b, err := builder.Build(Header{First: 10})
	if err != nil {
		t.Fatal(err)
	}
	if extra, want := b.Cost()-b.With(nil).Cost(), 4*noteCost+200; extra != want || b.Shown() != 3 {
		t.Errorf("the notes cost %d, want %d, and %d messages are shown", extra, want, b.Shown())
	}
	if part := b.Part(11, 13); part.Note(11).Data != 1 || !part.Note(12).Repeat || !part.Note(13).IsZero() {
		t.Errorf("a part has the notes %+v", part.Notes())
	}
}

package ci

import (
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

// progress is a terminal's last line, which says what is going on and for how
// long. Its methods are called with the lock held, and do nothing on nil.
type progress struct {
	out  stream
	lock sync.Locker

	text  string
	since time.Time
	drawn bool
	timer *time.Timer
}

const (
	frameTime = 120 * time.Millisecond
	// The spinner, the time, and a column that stays free so that the line never wraps.
	progressMargin = len("x  (59m59s) ")
)

var frames = []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")

func (p *progress) room() int { return max(p.out.width()-progressMargin, 1) }

func (p *progress) fits(text string) bool {
	return p != nil && !strings.Contains(text, "\n") && utf8.RuneCountInString(text) <= p.room()
}

func (p *progress) show(text string) {
	if p == nil {
		return
	}
	if text == "" {
		p.stop()
		return
	}
	if p.text = text; p.timer == nil {
		p.since, p.timer = time.Now(), time.AfterFunc(frameTime, p.tick)
	}
	p.draw()
}

func (p *progress) tick() {
	p.lock.Lock()
	defer p.lock.Unlock()
	if p.timer != nil {
		p.draw()
		p.timer.Reset(frameTime)
	}
}

func (p *progress) draw() {
	text, elapsed := p.text, time.Since(p.since)
	if !p.fits(text) {
		text = fmt.Sprintf("%.*s…", p.room()-1, text)
	}
	line := fmt.Sprintf("%c %s (%s)", frames[int(elapsed/frameTime)%len(frames)], text, elapsed.Truncate(time.Second))
	p.out.print("\r\x1b[K" + p.out.paint(Faint, line))
	p.drawn = true
}

// erase makes way for a line that stays.
func (p *progress) erase() {
	if p != nil && p.drawn {
		p.out.print("\r\x1b[K")
		p.drawn = false
	}
}

func (p *progress) stop() {
	if p != nil && p.timer != nil {
		p.timer.Stop()
		p.timer = nil
		p.erase()
	}
}

package ci

import (
	"regexp"
	"strings"
	"unicode"
)

// GitHub obeys :: after any space at the start of a line, and ##[ anywhere. Azure Pipelines obeys ##vso[.
var commandStart = regexp.MustCompile(`(?m)^[\s\p{Z}]*::|##(?i:vso)?\[`)

// inert masks text, and keeps it from being read as a workflow command, a log
// section or a terminal's control sequence.
func (c *Console) inert(text string) string {
	// Masked again afterwards, as what is left may join up into a secret.
	text = c.secrets.Redact(strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Cf) {
			return -1
		}
		return r
	}, c.secrets.Redact(text)))
	return commandStart.ReplaceAllStringFunc(text, func(start string) string { return start[:len(start)-1] + " " + start[len(start)-1:] })
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

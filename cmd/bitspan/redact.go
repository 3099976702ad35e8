package main

import (
	"io"
	"regexp"
)

var urlPassword = regexp.MustCompile(`(://[^:/@\s]*:).*@`)

// withoutPasswords hides the password of a URL in the parser's errors, which repeat a word that is out of place.
type withoutPasswords struct{ io.Writer }

func (w withoutPasswords) Write(line []byte) (int, error) {
	_, err := w.Writer.Write(urlPassword.ReplaceAll(line, []byte("$1***@")))
	return len(line), err
}

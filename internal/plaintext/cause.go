package plaintext

import (
	"regexp"
	"strings"
)

// goWrapping is what Go's packages put before an error's cause: a request, a dial, a gRPC
// status or a system call. It goes by the text, since the engines' clients flatten their errors.
var goWrapping = regexp.MustCompile(`\b(?:Get|Head|Post|Put|Delete) "[^"]*": |rpc error: code = \w+ desc = |connection error: desc = |` +
	`(?i:transport: )?Error while dialing:? |error during connect: |\b(?:dial|read|write) (?:unix|tcp)[46]?\b\S* ?\S*: |\b(?:connect|read|write|recvmsg|sendmsg): |` +
	`\b(?:open|openat2?|unlinkat|renameat2?|fstatat|l?stat|statfs|statx|mkdir|mkdirat|readdirent|fallocate|truncate|fsync|sync|write) (/)`)

var goWords = strings.NewReplacer(
	"context deadline exceeded", "no answer in time", "i/o timeout", "no answer in time", "context canceled", "it was stopped",
	"net/http: timeout awaiting response headers", "no answer in time", "unexpected EOF", "it hung up", "EOF", "it hung up", "\n", "; ",
)

// Cause words an error's text for an operator, without Go's own terms.
func Cause(text string) string { return goWords.Replace(goWrapping.ReplaceAllString(text, "$1")) }

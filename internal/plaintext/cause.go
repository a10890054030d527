package plaintext

import (
	"regexp"
	"strings"
)

// goWrapping is what Go's packages put before an error's cause: a request, a dial, a gRPC
// status or a system call. It goes by the text, since the engines' clients flatten their errors.
var goWrapping = regexp.MustCompile(`\b(?:Get|Head|Post|Put|Delete) "[^"]*": |rpc error: code = \w+ desc = |connection error: desc = |` +
	`(?i:transport: )?Error while dialing:? |error during connect: |\b(?:dial|read|write) (?:unix|tcp)[46]?\b\S* ?\S*: (?:(?:connect|read|write|recvmsg|sendmsg): )?`)

// systemCall and hangUp match only where an error starts, so that a sentence with the same words stays whole.
var (
	systemCall = regexp.MustCompile(`(?m)(^|: )(?:open|openat2?|unlinkat|renameat2?|fstatat|l?stat|statfs|statx|mkdir|mkdirat|readdirent|fallocate|truncate|fsync|sync|write) /`)
	hangUp     = regexp.MustCompile(`(?m)(^|: )(?:unexpected )?EOF\b`)
)

var goWords = strings.NewReplacer(
	"context deadline exceeded", "no answer in time", "i/o timeout", "no answer in time", "context canceled", "it was stopped",
	"net/http: timeout awaiting response headers", "no answer in time", "\n", "; ",
)

// Cause words an error's text for an operator, without Go's own terms.
func Cause(text string) string {
	text = systemCall.ReplaceAllString(goWrapping.ReplaceAllString(text, ""), "$1/")
	return goWords.Replace(hangUp.ReplaceAllString(text, "${1}it hung up"))
}

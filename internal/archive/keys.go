package archive

import (
	"cmp"
	"os"
	"strings"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

// SyncedToken is where the rollout's sync keeps the VM's identity token fresh.
const SyncedToken = "/run/crater-sidecar/identity.jwt" //nolint:gosec // a path

// keysFor takes the first of these that is set: a key in l, a role in l, a key in AWS's variables,
// a role in them, and AWS's credentials file. None asks a metadata address.
func keysFor(l Location, region string) (*credentials.Credentials, error) {
	role, tokenFile := l.Role, cmp.Or(l.TokenFile, os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"))
	if role == "" && tokenFile != "" && os.Getenv("AWS_ACCESS_KEY_ID") == "" {
		role = os.Getenv("AWS_ROLE_ARN")
	}
	switch {
	case l.AccessKey != "":
		return credentials.NewStaticV4(l.AccessKey, l.Secret, ""), nil
	case role == "":
		return credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}), nil
	}
	sts := cmp.Or(os.Getenv("AWS_ENDPOINT_URL_STS"), ownSTS(l, tokenFile), "https://sts."+region+".amazonaws.com")
	return credentials.NewSTSWebIdentity(sts, func() (*credentials.WebIdentityToken, error) {
		token, err := os.ReadFile(cmp.Or(tokenFile, SyncedToken)) // anew each time, since it expires
		if err != nil {
			return nil, refusal("the identity token cannot be read: " + err.Error())
		}
		return &credentials.WebIdentityToken{Token: strings.TrimSpace(string(token))}, nil
	}, func(identity *credentials.STSWebIdentity) { identity.RoleARN = role })
}

// ownSTS is the address of a server of one's own, which gives out its own credentials. It gets only
// a token that was named for it: the synced one is good for all of the agent's role at AWS.
func ownSTS(l Location, tokenFile string) string {
	endpoint := cmp.Or(l.Endpoint, os.Getenv("AWS_ENDPOINT_URL"))
	if tokenFile == "" || strings.Contains(endpoint, ".amazonaws.com") {
		return ""
	}
	return endpoint
}

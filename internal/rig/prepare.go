package rig

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// agentPaths shows the workspace where the agent's container has it.
func (j *job) agentPaths() *strings.Replacer {
	return strings.NewReplacer(j.Workspace.Dir, agentWorkspace)
}

// agentCommand prepares a process that crater's agent would start itself. Its
// arguments have the host's paths.
func (j *job) agentCommand(ctx context.Context, dir string, env []string, line ...string) *exec.Cmd {
	if j.Agent == nil {
		cmd := groupCommand(ctx, line[0], line[1:]...)
		cmd.Dir, cmd.Env = dir, env
		return cmd
	}
	paths := j.agentPaths()
	inside := func(words []string) (replaced []string) {
		for _, word := range words {
			replaced = append(replaced, paths.Replace(word))
		}
		return replaced
	}
	cmd := j.Agent.command(ctx, paths.Replace(dir), inside(line))
	cmd.Env = inside(env)
	return cmd
}

func (j *job) git(ctx context.Context, stage Stage, dir string, args ...string) *failure {
	line := append([]string{"git"}, args...)
	if j.LikeCrater && stage == StageDownload && args[0] != "rev-parse" {
		line = slices.Insert(line, 1, "-c", "credential.helper=", "-c", "credential.helper="+j.Workspace.Path("cargo-home/bin/git-credential-null"))
	}
	env := append(gitEnv(), "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url."+j.Upstream.URL+"/.insteadOf", "GIT_CONFIG_VALUE_0=https://github.com/")
	_, f := j.run(command{stage: stage, cmd: j.agentCommand(ctx, dir, env, line...), shown: line, paths: j.agentPaths()})
	return f
}

// readCommit asks for the commit of a repository that has been downloaded.
func (j *job) readCommit(ctx context.Context) *failure {
	f := j.git(ctx, StageDownload, j.Workspace.cached(j.crate), "rev-parse", "HEAD")
	if f != nil {
		f.chain = []string{"unable to capture sha for " + j.crate.String()}
	}
	return f
}

func (j *job) downloadPatiently(ctx context.Context) *failure {
	for attempt := 1; ; attempt++ {
		f := j.download(ctx)
		if f == nil || j.RetryPause == 0 || attempt == downloadAttempts || !strings.Contains(j.log.String(), "No space left on device") {
			return f
		}
		j.log.record("WARN", fromWorker, fmt.Sprintf("Retrying crate fetch in 3 seconds (attempt %d)", attempt))
		if Sleep(ctx, j.RetryPause) != nil {
			return f
		}
	}
}

// download brings the crate under test into rustwide's cache.
func (j *job) download(ctx context.Context) *failure {
	c, cached := j.crate, j.Workspace.cached(j.crate)
	switch url := c.publicURL(); {
	case c.IsGit() && Exists(cached+"/HEAD"):
		j.log.info(fromGit, "updating cached repository "+url)
		return j.git(ctx, StageDownload, cached, "-c", "remote.origin.fetch=refs/heads/*:refs/heads/*", "fetch", "origin", "--force", "--prune").
			because("failed to update " + url)
	case c.IsGit():
		j.log.info(fromGit, "cloning repository "+url)
		return j.git(ctx, StageDownload, j.Workspace.Dir, "clone", "--bare", url, cached).because("failed to clone " + url)
	case Exists(cached):
		j.log.info(fromRegistry, fmt.Sprintf("crate %s %s is already in cache", c.Name, c.Version))
		return nil
	default:
		j.log.info(fromRegistry, fmt.Sprintf("fetching crate %s %s...", c.Name, c.Version))
		return fail(StageDownload, j.Upstream.download(ctx, c, cached))
	}
}

func (u *Upstream) download(ctx context.Context, c Crate, path string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s/crates/%s/%s/download", u.URL, c.Name, c.Version), nil)
	if err != nil {
		return err
	}
	resp, err := u.server.Client().Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("HTTP status %s for url (%s)", resp.Status, req.URL)
	}
	return writeFrom(path, resp.Body)
}

// prepare runs the half of an attempt that is outside the sandbox.
func (j *job) prepare(ctx context.Context) *failure {
	j.attempts++
	j.enter(StageCopy)
	_, verb := j.Mode.words()
	j.log.info(fromTest, fmt.Sprintf("%s %s against %s for %s", verb, j.crate, j.toolchain, experiment))
	if err := os.RemoveAll(j.source); err != nil {
		f := fail(StageCopy, err)
		f.override = RecordedError
		return f
	}
	if f := j.copySource(ctx); f != nil {
		return f.because("uncategorized prepare error")
	}
	if err := j.tweakManifest(); err != nil {
		return fail(StageCopy, err).because("uncategorized prepare error")
	}
	j.log.info(fromPrepare, fmt.Sprintf("validating manifest of %s on toolchain %s", j.crate.title(), j.toolchainID()))
	if f := j.hostCargo(ctx, StageMetadata, "metadata", "--manifest-path", "Cargo.toml", "--no-deps"); f != nil {
		f.chain, f.override = []string{"invalid Cargo.toml syntax"}, RecordedBadManifest
		return f
	}
	if Exists(j.source + "/Cargo.lock") {
		j.log.info(fromPrepare, fmt.Sprintf("crate %s already has a lockfile, it will not be regenerated", j.crate.title()))
	} else if f := j.hostCargo(ctx, StageLockfile, "generate-lockfile", "--manifest-path", "Cargo.toml"); f != nil {
		return categorize(f)
	}
	return categorize(j.hostCargo(ctx, StageFetch, "fetch", "--manifest-path", "Cargo.toml"))
}

// brokenCrates are the fetch errors that rustwide blames on the crate, even for a
// git dependency that a full disk kept from loading. The first match decides.
var brokenCrates = []struct {
	cargoSays, message string
	recorded           Recorded
}{
	{"failed to select a version for the requirement", "the crate depends on yanked dependencies", RecordedYanked},
	{"failed to load source for dependency", "the crate depends on missing dependencies", RecordedMissingDeps},
	{"no matching package named", "the crate depends on missing dependencies", RecordedMissingDeps},
}

// categorize words a failed fetch as rustwide does. It passes nil through.
func categorize(f *failure) *failure {
	for _, broken := range brokenCrates {
		if f != nil && strings.Contains(f.chain[0], broken.cargoSays) {
			_, stderr, _ := strings.Cut(f.chain[0], "\n\n")
			f.chain[0], f.override = broken.message+": \n\n"+stderr, broken.recorded
			return f
		}
	}
	return f.because("uncategorized prepare error")
}

func (j *job) toolchainID() string { return toolchainID(j.toolchain) }

// cargoLine picks the job's toolchain, where there is a proxy that takes one.
func (j *job) cargoLine(cargo string, args []string) []string {
	if j.Workspace.hasRustup {
		return append([]string{cargo, "+" + j.toolchainID()}, args...)
	}
	return append([]string{cargo}, args...)
}

func (j *job) copySource(ctx context.Context) *failure {
	c, cached := j.crate, j.Workspace.cached(j.crate)
	if c.IsGit() {
		return j.git(ctx, StageCopy, j.Workspace.Dir, "clone", cached, j.source).because("failed to checkout " + c.publicURL())
	}
	f, err := os.Open(cached)
	if err != nil {
		return fail(StageCopy, err)
	}
	defer f.Close()
	j.log.info(fromRegistry, fmt.Sprintf("extracting crate %s %s into %s", c.Name, c.Version, j.agentPaths().Replace(j.source)))
	if err := unpack(f, j.source); err != nil {
		return fail(StageCopy, errors.Join(err, os.RemoveAll(j.source))).
			because(fmt.Sprintf("unable to download %s version %s", c.Name, c.Version))
	}
	return nil
}

// unpack extracts a .crate file into dir, without its top folder.
func unpack(r io.Reader, dir string) error {
	zr, err := gzip.NewReader(r)
	if err != nil {
		return err
	}
	for tr := tar.NewReader(zr); ; {
		h, err := tr.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		_, name, _ := strings.Cut(h.Name, "/")
		if err := writeFrom(filepath.Join(dir, name), tr); err != nil {
			return err
		}
	}
}

// tweakManifest rewrites Cargo.toml in place. These manifests need none of
// rustwide's changes, but the write can fail on a full disk.
func (j *job) tweakManifest() error {
	path, title := j.source+"/Cargo.toml", j.crate.title()
	manifest, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	j.log.info(fromPrepare, "started tweaking "+title)
	j.log.info(fromPrepare, "finished tweaking "+title)
	if err := os.WriteFile(path, manifest, 0o644); err != nil {
		return err
	}
	j.log.info(fromPrepare, fmt.Sprintf("tweaked toml for %s written to %s", title, j.agentPaths().Replace(path)))
	return nil
}

// CargoEnv is the whole environment of a cargo that works in w's cargo-home.
func (w *Workspace) CargoEnv() []string {
	// Cargo takes a full disk for a network fault, and would sleep between retries.
	return slices.Concat(gitEnv(), w.compilerEnv(),
		[]string{"HOME=" + w.Path("rustup-home"), "CARGO_HOME=" + w.CargoHome(), "RUSTUP_HOME=" + w.Path("rustup-home"), noCargoRetries})
}

// compilerEnv points a cargo that has no rustup at the host's compiler.
func (w *Workspace) compilerEnv() []string {
	if w.hasRustup {
		return nil
	}
	tools, _ := hostToolchain() // without one there is no cargo to run
	return []string{"RUSTC=" + tools.rustc, "RUSTDOC=" + tools.rustdoc}
}

const noCargoRetries = "CARGO_NET_RETRY=0"

func (j *job) hostCargo(ctx context.Context, stage Stage, args ...string) *failure {
	cargo := j.Workspace.Path("cargo-home/bin/cargo")
	c := command{
		stage: stage, shown: append([]string{cargo, "+" + j.toolchainID()}, args...),
		quiet: stage == StageMetadata, captured: stage != StageMetadata, paths: j.agentPaths(),
	}
	env := j.Workspace.CargoEnv()
	if j.LikeCrater {
		env = slices.DeleteFunc(env, func(v string) bool { return v == noCargoRetries })
		c.shownEnv = fmt.Sprintf("CARGO_HOME=%q RUSTUP_HOME=%q ", j.Workspace.CargoHome(), j.Workspace.Path("rustup-home"))
	}
	c.cmd = j.agentCommand(ctx, j.source, env, j.cargoLine(cargo, args)...)
	_, f := j.run(c)
	return f
}

"""The command in the repositories, and with the mistakes, that users have."""

import shutil
import subprocess

import pytest
from sglang_guards import cli

ONE = ("--only", "dsv4-engram-idle")
NAME = "sglang-guards-0.5.21"
ENGRAM = "srt/layers/engram.py"
TEST = "test/registered/unit/layers/test_dsv4_engram_idle.py"


def widest_added_line(checkout):
    """Among those that the branch adds to Engram's module. It may remove none."""
    lines = checkout.git("diff", "HEAD", NAME, "--", f"*/{ENGRAM}").splitlines()[4:]
    assert not [line for line in lines if line.startswith("-")]
    return max(len(line) - 1 for line in lines if line.startswith("+"))


def hook(checkout, name, script):
    file = checkout.path / ".git/hooks" / name
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)


def test_a_dirty_tree_and_a_staged_index_stay_as_they_are(checkout, branch):
    checkout.change(ENGRAM, "class EngramHasher", "STAGED = 1\nclass EngramHasher")
    checkout.git("config", "core.splitIndex", "true")
    checkout.git("add", "--all")
    checkout.change(ENGRAM, "class EngramHasher", "unstaged (\nclass EngramHasher")
    checkout.module("srt/environ.py").unlink()
    (checkout.path / "notes.txt").write_text("untracked")
    for name in ("pre-commit", "commit-msg", "post-commit", "post-checkout", "post-index-change"):
        hook(checkout, name, "touch hook-ran; exit 1")
    before = checkout.snapshot()
    assert "uncommitted changes" in branch(checkout.path, *ONE)
    after = checkout.snapshot()
    assert after.keys() - before.keys() == {f".git/refs/heads/{NAME}", f".git/logs/refs/heads/{NAME}"}
    assert {path: after[path] for path in before} == before
    assert "staged" not in checkout.git("diff", "main", NAME).lower()


def test_a_detached_head_in_a_linked_worktree_is_the_base(checkout, branch, tmp_path, monkeypatch):
    base = checkout.git("rev-parse", "HEAD")
    checkout.git("worktree", "add", "--detach", tmp_path / "linked")
    checkout.git("commit", "--allow-empty", "--message", "Later")
    with monkeypatch.context() as patch:
        # As inside a hook of the first working tree.
        patch.setenv("GIT_DIR", str(checkout.path / ".git"))
        branch(tmp_path / "linked", *ONE)
    assert checkout.git("rev-parse", f"{NAME}~") == base
    assert checkout.git("-C", tmp_path / "linked", "status", "--short", "--branch") == "## HEAD (no branch)"


@pytest.mark.parametrize("inside", [".", "python", "python/sglang"])
def test_relative_paths(checkout, branch, monkeypatch, inside):
    monkeypatch.chdir(checkout.path / inside)
    branch(".", *ONE, "--out", "new folder/series")
    assert checkout.changed(NAME) == [f"python/sglang/{ENGRAM}", TEST]
    assert len(list((checkout.path / inside / "new folder/series").iterdir())) == 2


def test_sglang_inside_a_larger_repository(checkout, branch):
    (checkout.path / "vendor/sgl").mkdir(parents=True)
    checkout.git("mv", "python", "vendor/sgl")
    checkout.commit()
    branch(checkout.path / "vendor/sgl", *ONE)
    assert checkout.changed(NAME) == [f"vendor/sgl/python/sglang/{ENGRAM}", f"vendor/sgl/{TEST}"]


def test_a_clone_has_no_version_file(checkout, branch):
    checkout.module("_version.py").unlink()
    checkout.commit()
    assert f"sglang-guards-{checkout.git('rev-parse', 'HEAD')[:10]} with" in branch(checkout.path, *ONE)
    checkout.git("tag", "v0.5.21")
    assert f"{NAME} with 1 commit." in branch(checkout.path, *ONE)


def test_picking_patches(checkout, branch):
    said = branch(checkout.path, "--only", "dsv4,mhc-sinkhorn", "--only=warmup", "--skip", "dsv4-engram-idle")
    assert len(checkout.commits(NAME)) == 5
    words = " ".join(said.split())
    for expected in ("mhc-sinkhorn fixed upstream", "dsv4-engram-idle not chosen", "idle-warmup applied"):
        assert expected in words


def test_on_its_own_branch_it_adds_the_rest_and_keeps_the_tests(checkout, branch):
    branch(checkout.path, "--only", "mhc-pre-post")
    checkout.git("switch", "--quiet", NAME)
    said = branch(checkout.path, "--only", "mhc-pre-post,mhc-combine", "--name", "more")
    assert "mhc_pre has this patch in its source" in said
    (change,) = checkout.git("diff", "--name-status", NAME, "more", "--", "test").splitlines()
    assert change.startswith("A\t")


def test_nothing_to_apply_makes_nothing(checkout, branch, tmp_path):
    before = checkout.snapshot()
    assert "Nothing is left" in branch(checkout.path, "--only", "mhc-sinkhorn", "--out", tmp_path / "out")
    assert checkout.snapshot() == before and not (tmp_path / "out").exists()


def test_a_forks_unformatted_code_and_file_mode_stay(checkout, branch):
    checkout.change(ENGRAM, "class EngramHasher", "import os,  abc\nMINE = { 'a':1 }\nclass EngramHasher")
    checkout.module(ENGRAM).chmod(0o755)
    checkout.commit()
    branch(checkout.path, *ONE)
    assert widest_added_line(checkout) <= 88
    assert checkout.git("ls-tree", NAME, f"python/sglang/{ENGRAM}").startswith("100755")


def test_a_forks_line_length_and_line_endings_are_kept(checkout, branch):
    (checkout.path / "ruff.toml").write_text("line-length = 120\n")
    checkout.module(ENGRAM).write_bytes(checkout.module(ENGRAM).read_bytes().replace(b"\n", b"\r\n"))
    checkout.commit()
    branch(checkout.path, *ONE)
    assert 88 < widest_added_line(checkout) <= 120
    checkout.git("switch", "--quiet", NAME)
    assert b"\n" not in checkout.module(ENGRAM).read_bytes().replace(b"\r\n", b"")


def test_the_users_diff_settings_do_not_spoil_the_series(checkout, branch, tmp_path):
    settings = "diff.noprefix=true diff.context=0 format.coverLetter=true format.suffix=.txt color.ui=always"
    for setting in (*settings.split(), "format.useAutoBase=true", "format.attach=true"):
        checkout.git("config", *setting.split("="))
    branch(checkout.path, *ONE, "--out", tmp_path / "out")
    (patch,) = (tmp_path / "out").glob("*.patch")
    checkout.git("am", patch)
    assert checkout.git("diff", NAME) == ""


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="signing needs ssh-keygen")
def test_commits_are_signed_if_the_user_signs(checkout, branch, tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    for setting in ("commit.gpgSign=true", "gpg.format=ssh", f"user.signingKey={tmp_path / 'key'}"):
        checkout.git("config", *setting.split("=", 1))
    branch(checkout.path, *ONE)
    assert "BEGIN SSH SIGNATURE" in checkout.git("cat-file", "commit", NAME)


def test_a_failure_to_sign(checkout, refused):
    checkout.git("config", "commit.gpgSign", "true")
    checkout.git("config", "gpg.program", "false")
    assert "failed to sign" in refused(checkout.path, *ONE)


def test_a_hook_that_refuses_the_branch_leaves_no_output(checkout, refused, tmp_path):
    hook(checkout, "reference-transaction", "exit 1")
    assert "hook" in refused(checkout.path, *ONE, "--out", tmp_path / "new/out")


def test_no_identity(checkout, refused, tmp_path):
    (tmp_path / "gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    assert "user.name and user.email" in refused(checkout.path, *ONE)


def test_drift_stops_everything_until_it_is_skipped(checkout, refused, branch, tmp_path, capsys):
    checkout.change(ENGRAM, "class EngramHasher", "class NgramHasher")
    checkout.commit()
    line = refused(checkout.path, "--out", tmp_path / "out")
    assert "EngramHasher.forward is gone" in line and "--skip dsv4-engram-idle" in line
    cli.main(["branch", str(checkout.path)])
    words = " ".join(capsys.readouterr().out.split())
    for expected in ("mhc-sinkhorn fixed upstream", "dsv4-engram-idle drifted", "idle-warmup would apply"):
        assert expected in words
    assert "with 4 commits" in branch(checkout.path, "--only", "dsv4", "--skip", "dsv4-engram-idle")


def test_a_committed_conflict(checkout, refused):
    checkout.change(ENGRAM, "class EngramHasher", "<<<<<<< ours\nclass EngramHasher")
    checkout.commit()
    assert "does not parse" in refused(checkout.path, *ONE)


def test_a_forks_own_support_file_is_not_replaced(checkout, refused):
    file = checkout.module("srt/entrypoints/idle_warmup.py")
    file.write_text("MINE = 1\n")
    checkout.commit()
    assert "--skip idle-warmup" in refused(checkout.path, "--only", "warmup")


def test_a_fork_with_no_way_to_declare_a_setting(checkout, refused):
    checkout.change("srt/environ.py", "class EnvStr(", "class EnvText(")
    checkout.commit()
    assert "no class EnvStr" in refused(checkout.path, "--only", "graphs")


def test_branch_names(checkout, branch, refused):
    branch(checkout.path, *ONE)
    checkout.git("branch", "team/work")
    checkout.git("switch", "--quiet", "team/work")
    assert f"{NAME} exists already" in refused(checkout.path, *ONE)
    for name in ("main", "team", "team/work/more"):
        assert "exists already" in refused(checkout.path, *ONE, "--name", name)
    for name in ("", "a b", "a..b", "-f", "HEAD", "@", "@{-1}", "x.lock"):
        assert "not a valid branch name" in refused(checkout.path, *ONE, f"--name={name}")


def test_bad_options(checkout, refused, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/old.patch").write_text("mine")
    assert "not empty" in refused(checkout.path, *ONE, "--out", tmp_path / "out")
    assert "cannot write" in refused(checkout.path, *ONE, "--out", tmp_path / "out/old.patch")
    assert "cannot write" in refused(checkout.path, *ONE, "--out", tmp_path / "out/old.patch/below")
    assert "no patch or group" in refused(checkout.path, "--only", "mhc,typo")
    assert "no patch or group" in refused(checkout.path, "--only", "")
    assert "leaves no patch" in refused(checkout.path, *ONE, "--skip", "dsv4")
    assert "needs --out" in refused(checkout.path, "--report", "report.json")


def test_folders_that_are_no_sglang_checkout(checkout, refused, tmp_path):
    assert "not a directory" in refused(tmp_path / "missing")
    assert "no SGLang checkout" in refused(checkout.module("srt"))
    checkout.change("_version.py", "0.5.21", "0.5.9")
    checkout.commit()
    assert "0.5.9 at" in refused(checkout.path)
    shutil.rmtree(checkout.path / ".git")
    assert "no git checkout" in refused(checkout.path)
    checkout.git("init", "--quiet")
    assert "no commit" in refused(checkout.path)
    checkout.git("commit", "--allow-empty", "--message", "Nothing")
    assert "no SGLang checkout" in refused(checkout.path)

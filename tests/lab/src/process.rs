//! Running programs and waiting for conditions, with errors that say what went wrong.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Output, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use mooring_netns::Netns;
use nix::{
    sys::{
        prctl::set_pdeathsig,
        signal::{Signal, kill},
    },
    unistd::Pid,
};

/// How long a program may run. It outlasts the programs' own limits, whose messages say more.
const TIME_LIMIT: Duration = Duration::from_mins(10);

/// Ways to run a [`Command`].
pub trait Run {
    /// Runs to the end with `input` on standard input, whatever the exit status. A program that is stuck is killed.
    fn outcome(&mut self, input: &str) -> Result<Output>;

    /// The standard output of an [`outcome`](Self::outcome) that must be a success. A failure carries standard error.
    fn feed(&mut self, input: &str) -> Result<String>;

    /// [`feed`](Self::feed) with no input.
    fn run(&mut self) -> Result<String> {
        self.feed("")
    }

    /// [`run`](Self::run) with no time limit, for a program that downloads.
    fn run_patiently(&mut self) -> Result<String>;

    /// Starts a server that appends to `log` and is killed when the calling thread ends.
    fn start(&mut self, log: &Path) -> Result<Child>;
}

impl Run for Command {
    fn outcome(&mut self, input: &str) -> Result<Output> {
        run_within(self, input, TIME_LIMIT)
    }

    fn feed(&mut self, input: &str) -> Result<String> {
        self.outcome(input).and_then(|output| succeeded(self, output))
    }

    fn run_patiently(&mut self) -> Result<String> {
        run_within(self, "", Duration::MAX).and_then(|output| succeeded(self, output))
    }

    fn start(&mut self, log: &Path) -> Result<Child> {
        let log = File::options().create(true).append(true).open(log)?;
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe { self.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
        let spawned = self.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        spawned.with_context(|| format!("cannot start `{}`", describe(self)))
    }
}

fn run_within(command: &mut Command, input: &str, limit: Duration) -> Result<Output> {
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.with_context(|| format!("cannot start `{}`", describe(command)))?;
    let (pid, mut stdin) = (Pid::from_raw(child.id().cast_signed()), child.stdin.take().expect("it is piped"));
    let (input, (done, ended)) = (input.to_owned(), mpsc::channel());
    // Neither thread is joined, because the program's own children may hold the pipes for ever.
    // A program that stops reading says why in its exit status.
    thread::spawn(move || stdin.write_all(input.as_bytes()));
    thread::spawn(move || done.send(child.wait_with_output()));
    let Ok(output) = ended.recv_timeout(limit) else {
        kill(pid, Signal::SIGKILL)?;
        bail!("`{}` has not ended after {limit:?}", describe(command));
    };
    Ok(output?)
}

fn succeeded(command: &Command, output: Output) -> Result<String> {
    // A CNI plugin, for one, explains itself on standard output.
    let errors = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
    ensure!(output.status.success(), "`{}` failed ({}): {}", describe(command), output.status, errors.trim());
    Ok(String::from_utf8_lossy_owned(output.stdout))
}

fn describe(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    // On a host, everything up to `env -C DIR` only leads to the command that matters.
    let lead = command.get_args().position(|word| word == "-C").filter(|_| command.get_program() == "nsenter");
    let words = words.skip(lead.map_or(0, |position| position + 3));
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// Tries `attempt` until it succeeds. After `seconds`, fails with `what` and the last attempt's error.
pub fn wait_for<T>(what: &str, seconds: u64, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if started.elapsed().as_secs() >= seconds => {
                return Err(error.context(format!("waited {seconds} s for {what}")));
            }
            // Quick at first, and cheap in a long wait: the cores are shared with what is waited for.
            Err(_) => {
                thread::sleep((started.elapsed() / 8).clamp(Duration::from_millis(20), Duration::from_millis(300)))
            }
        }
    }
}

/// Runs `ip` commands in `netns`, one a line.
pub(crate) fn ip(netns: &Netns, commands: &str) -> Result<()> {
    netns.enter(|| Command::new("ip").args(["-batch", "-"]).feed(commands))?.map(drop).context(commands.to_owned())
}

/// Writes a file and the directories above it.
pub(crate) fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    let path = path.as_ref();
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
}

/// Removes a directory tree if it is there.
pub(crate) fn remove_tree(path: &Path) -> Result<()> {
    if path.exists() {
        fs::remove_dir_all(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(())
}

/// The last lines of a log, for an error message.
pub(crate) fn tail(log: &Path) -> String {
    let text = fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    format!("{} ends with:\n{}", log.display(), lines[lines.len().saturating_sub(15)..].join("\n"))
}

/// A file's SHA-256 in hexadecimal. The program is many times faster than an unoptimised crate.
pub(crate) fn sha256(file: &Path) -> Result<String> {
    let output = Command::new("sha256sum").stdin(File::open(file)?).output().context("cannot start sha256sum")?;
    ensure!(output.status.success(), "sha256sum cannot read {}", file.display());
    Ok(String::from_utf8_lossy(&output.stdout).chars().take(64).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_program_fails_with_its_text_also_if_only_its_child_is_left() {
        for script in ["exec sleep 10", "sleep 10 &"] {
            let stuck = run_within(Command::new("sh").args(["-c", script]), "", Duration::from_millis(100));
            assert_eq!(stuck.unwrap_err().to_string(), format!("`sh -c {script}` has not ended after 100ms"));
        }
    }
}

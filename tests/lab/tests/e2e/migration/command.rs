//! Ways to run `kubectl mooring migrate`, and to watch what it does to a pod's traffic.

use std::{
    io::{BufRead, BufReader},
    net::TcpStream,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use mooring_lab::{
    Pod, Run,
    addresses::{ECHO_PORT, INTERNET},
};

use crate::{background::Background, harness::Test};

fn command(t: &Test, arguments: &str) -> Result<Command> {
    // Not through kubectl, after which the plugin would outlive a kill.
    let mut command = t.lab.control_plane()?.command("kubectl-mooring");
    command.args(["migrate", "--timeout=2m"]).args(arguments.split_whitespace()).stdin(Stdio::null());
    Ok(command)
}

/// Checks the exit code, and returns standard output followed by standard error.
pub fn migrate(t: &Test, arguments: &str, code: i32) -> Result<String> {
    let output = command(t, arguments)?.outcome("")?;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.code() == Some(code), "migrate {arguments} ended with {}: {said}", output.status);
    Ok(said)
}

/// Kills the command at the first line of progress that `fits`, and returns that line. `None` means that it succeeded.
pub fn kill_at(t: &Test, goal: &str, fits: impl Fn(&str) -> bool) -> Result<Option<String>> {
    let mut run = command(t, &format!("{goal} --yes"))?.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut progress = BufReader::new(run.stderr.take().context("no pipe")?).lines().map_while(Result::ok);
    let last = progress.find(|line| fits(line) || line.starts_with("error"));
    let killed = last.as_ref().is_some_and(|line| !line.starts_with("error"));
    if killed {
        run.kill()?;
    }
    // Standard output closes when the plugin itself has ended.
    let output = run.wait_with_output()?;
    ensure!(killed || output.status.success(), "{}{last:?}", String::from_utf8_lossy(&output.stdout));
    Ok(last)
}

/// Kills the command at its first change, runs `check`, and starts again, until it succeeds. Returns the number of kills.
pub fn interrupted(t: &Test, goal: &str, check: impl Fn() -> Result<()>) -> Result<u32> {
    for kills in 0..100 {
        let Some(change) = kill_at(t, goal, |line| !line.starts_with("waiting"))? else { return Ok(kills) };
        check().with_context(|| format!("after {change:?}"))?;
    }
    anyhow::bail!("migrate {goal} does not come to an end")
}

/// Opens a connection every 10 ms, and notes the longest time in which none was answered.
pub struct Gaps(Background<Duration>);

impl Gaps {
    pub fn watch(pod: &Pod) -> Result<Self> {
        let watch = Background::start(pod, Duration::from_millis(10), |again| {
            let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
            while again() {
                let answered = TcpStream::connect_timeout(&(INTERNET, ECHO_PORT).into(), Duration::from_millis(40));
                longest = longest.max(last.elapsed());
                last = answered.map_or(last, |_| Instant::now());
            }
            Ok(longest)
        });
        watch.map(Self)
    }

    pub fn longest(self) -> Result<Duration> {
        self.0.finish()
    }
}

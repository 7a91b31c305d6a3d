//! Runs `kubectl mooring` with no rights but those of the chart's roles.

use std::{fs, net::SocketAddr};

use anyhow::{Result, ensure};
use mooring_lab::{Pod, Run, checkout, wait_for};
use serde_json::Value;

use crate::{checks::refused, harness::Test};

/// Someone in one of the groups of `docs/examples/on-call.yaml`.
pub struct User<'a> {
    pub t: &'a Test,
    pub group: &'a str,
}

impl<'a> User<'a> {
    pub fn new(t: &'a Test, group: &'a str) -> Result<Self> {
        let example = fs::read_to_string(checkout().join("docs/examples/on-call.yaml"))?;
        t.lab.control_plane()?.command("kubectl").args(["apply", "--server-side", "-f", "-"]).feed(&example)?;
        let user = Self { t, group };
        wait_for("the binding to count", 30, || user.ends("status", 0))?;
        Ok(user)
    }

    /// Runs a command in the test's namespace and checks its exit code. Returns standard output, and standard error too
    /// unless the format is for programs.
    pub fn types(&self, line: &str, input: &str, code: i32) -> Result<String> {
        let mut kubectl = self.t.lab.control_plane()?.command("kubectl-mooring");
        kubectl.args(line.split(' ')).args(["-n", &self.t.name, "--as=someone", "--as-group", self.group]);
        let output = kubectl.outcome(input)?;
        let (out, errors) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        ensure!(output.status.code() == Some(code), "`{line}` ends with {}: {out}{errors}", output.status);
        Ok(if out.starts_with('{') { out } else { out + &errors })
    }

    pub fn ends(&self, line: &str, code: i32) -> Result<String> {
        self.types(line, "", code)
    }

    pub fn json(&self, line: &str, code: i32) -> Result<Value> {
        Ok(serde_json::from_str(&self.ends(&format!("{line} -o json"), code)?)?)
    }

    /// Waits until `explain` ends with `code` and gives `reason` for the path to `to`, and returns that path.
    pub fn path(&self, pod: &str, to: impl Into<SocketAddr>, (code, reason): (i32, &str)) -> Result<Value> {
        let line = format!("explain {pod} --to {}", to.into());
        wait_for(reason, 30, || {
            let path = self.json(&line, code)?["paths"][0].take();
            ensure!(path["reason"] == reason, "`{line}` gives {path}");
            Ok(path)
        })
    }

    /// Checks that `explain` gives `reason` and that a connection is refused, and returns the command's message.
    pub fn is_dropped(&self, pod: &Pod, to: impl Into<SocketAddr> + Copy, reason: &str) -> Result<String> {
        let path = self.path(&pod.name, to, (3, reason))?;
        ensure!(path["verdict"] == "Dropped", "{path}");
        refused(pod, to).map(|()| path["message"].to_string())
    }
}

//! `kubectl mooring doctor`: reads the [`Facts`], and passes them to checks that do no I/O.

mod facts;
mod gateways;
mod installation;
mod nodes;

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::Result;
use kube::Client;
use mooring_crds::first_few;
use serde::Serialize;

use self::facts::Facts;
use crate::{
    exit,
    output::{self, BAD, Cell, DOUBTFUL, Format, GOOD},
};

/// Adds what is wrong, and returns what to say if nothing is.
type Check = fn(&Facts, &mut Findings) -> String;

const CHECKS: [(&str, Check); 13] = [
    ("controller", installation::controller),
    ("daemons", nodes::daemons),
    ("versions", installation::versions),
    ("cni-chain", nodes::chain),
    ("labels", nodes::labels),
    ("azure", installation::azure),
    ("udp", nodes::udp),
    ("mtu", nodes::mtu),
    ("gateways", gateways::health),
    ("addresses", gateways::addresses),
    ("ranges", gateways::ranges),
    ("rivals", installation::rivals),
    ("policies", installation::policies),
];

/// How many subjects a line names, unless it is wide.
const NAMED: usize = 5;

/// How to show the findings.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The format
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    /// Something does not work.
    Error,
    /// Something may stop working, or may not do what its owner thinks.
    Warning,
    Ok,
}

/// One check's findings. Those that say the same of several nodes or gateways are one.
#[derive(Default)]
struct Findings(BTreeMap<(Level, String, String), Vec<String>>);

impl Findings {
    fn add(&mut self, level: Level, subject: impl ToString, message: impl Into<String>, fix: impl Into<String>) {
        self.0.entry((level, message.into(), fix.into())).or_default().push(subject.to_string());
    }
}

#[derive(Serialize)]
struct Report {
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    subjects: Vec<String>,
    message: String,
    fix: Option<String>,
}

/// Its answer is whether there is no error.
pub async fn run(client: &Client, options: &Options) -> Result<ExitCode> {
    let report = Report::of(&Facts::read(client).await?);
    output::show(options.output, &report, |wide| report.text(if wide { usize::MAX } else { NAMED }))?;
    Ok(exit::answer(report.findings.iter().all(|finding| finding.level != Level::Error)))
}

impl Report {
    fn of(facts: &Facts) -> Self {
        let mut findings = Vec::new();
        for (check, run) in CHECKS {
            let mut found = Findings::default();
            let message = run(facts, &mut found);
            if found.0.is_empty() {
                findings.push(Finding { check, level: Level::Ok, subjects: Vec::new(), message, fix: None });
            }
            for ((level, message, fix), subjects) in found.0 {
                findings.push(Finding { check, level, subjects, message, fix: Some(fix) });
            }
        }
        Self { findings }
    }

    fn text(&self, named: usize) -> String {
        let rows = self.findings.iter().flat_map(|finding| {
            let level = match finding.level {
                Level::Error => Cell::styled(BAD, "error"),
                Level::Warning => Cell::styled(DOUBTFUL, "warning"),
                Level::Ok => Cell::styled(GOOD, "ok"),
            };
            let said = match finding.subjects.is_empty() {
                true => finding.message.clone(),
                false => format!("{}: {}", first_few(&finding.subjects, named), finding.message),
            };
            let fix = finding.fix.as_ref().map(|fix| ["".into(), "".into(), format!("Fix: {fix}").into()]);
            [[level, finding.check.into(), said.into()]].into_iter().chain(fix)
        });
        output::columns(rows)
    }
}

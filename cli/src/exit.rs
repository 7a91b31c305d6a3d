//! The exit codes beside 0, 1 for an error, and 2 for a wrong command line.

use std::{fmt, process::ExitCode};

use itertools::Itertools;
use mooring_crds::GatewayRef;

/// The command worked, and its answer is no.
const NO: u8 = 3;
const TIMED_OUT: u8 = 4;

/// The exit code of a command whose answer is `yes`, or not.
pub fn answer(yes: bool) -> ExitCode {
    if yes { ExitCode::SUCCESS } else { NO.into() }
}

/// Why a command stopped short, where a script may want to tell.
#[derive(Debug)]
pub enum Unfinished {
    /// No other node serves these gateways.
    LastNode(Vec<GatewayRef>),
    /// The time ran out in this state.
    TimedOut(String),
}

impl Unfinished {
    /// The process's exit code.
    pub fn exit_code(&self) -> ExitCode {
        match self {
            Self::LastNode(_) => NO.into(),
            Self::TimedOut(_) => TIMED_OUT.into(),
        }
    }
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::LastNode(gateways) => write!(
                f,
                "it is the last node that serves {}, so it would keep getting new flows. Add a node or undo another's \
                 drain, or pass --force",
                gateways.iter().join(", ")
            ),
            Self::TimedOut(state) => write!(f, "timed out: {state}"),
        }
    }
}

impl std::error::Error for Unfinished {}

//! The plan in a file, so that a daemon can start with no API server.
//!
//! The first line is a whole plan and each further one a change, so that storing a change costs no more than its size.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::plan::{Addresses, Change, Plan, Workers};
use crate::store::{if_present, replace};

#[derive(Serialize, Deserialize)]
struct Line {
    /// Absent if they have not changed.
    addresses: Option<Arc<Addresses>>,
    removed: Vec<String>,
    added: Workers,
}

pub struct Journal {
    path: PathBuf,
    /// How many bytes may be appended before the file is written afresh.
    room: usize,
}

impl Journal {
    /// Reads the plan up to the first line that a crash has cut short. A missing file is made.
    pub fn open(path: PathBuf) -> Result<(Self, Plan)> {
        let bytes = if_present(fs::read(&path)).with_context(|| format!("cannot read {}", path.display()))?;
        let mut plan = Plan::default();
        for line in serde_json::Deserializer::from_slice(&bytes.unwrap_or_default()).into_iter().map_while(Result::ok) {
            let Line { addresses, removed, added } = line;
            plan.addresses = addresses.unwrap_or(plan.addresses);
            removed.iter().for_each(|name| drop(plan.workers.remove(name)));
            plan.workers.extend(added);
        }
        let mut journal = Self { path, room: 0 };
        journal.rewrite(&plan)?;
        Ok((journal, plan))
    }

    /// Stores the `change` that has led to `plan`, and any that could not be stored before.
    pub fn record(&mut self, change: Option<&Change>, plan: &Plan) -> Result<()> {
        let bytes = change.map_or(Ok(Vec::new()), |Change { before, after }| {
            encode(&Line {
                addresses: Some(after.addresses.clone()).filter(|addresses| *addresses != before.addresses),
                removed: before.workers.keys().cloned().collect(),
                added: after.workers.clone(),
            })
        })?;
        // After a failure there is no room, so nothing is appended to half a line.
        let room = std::mem::take(&mut self.room);
        if bytes.len() >= room || !self.path.exists() {
            return self.rewrite(plan);
        }
        let appended = OpenOptions::new().append(true).open(&self.path).and_then(|mut file| file.write_all(&bytes));
        appended.with_context(|| format!("cannot write {}", self.path.display()))?;
        self.room = room - bytes.len();
        Ok(())
    }

    fn rewrite(&mut self, plan: &Plan) -> Result<()> {
        let Plan { addresses, workers } = plan.clone();
        let bytes = encode(&Line { addresses: Some(addresses), removed: Vec::new(), added: workers })?;
        replace(&self.path, &bytes, 0o600, || true)?;
        self.room = bytes.len();
        Ok(())
    }
}

fn encode(line: &Line) -> serde_json::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(line)?;
    bytes.push(b'\n');
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::{
        plan::tests::{history, reach},
        planner::Planner,
    };

    #[test]
    fn the_file_stays_small_and_gives_the_last_plan_that_was_stored_whole() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let (path, copy) = (dir.path().join("journal"), dir.path().join("copy"));
        let read = |bytes: &[u8]| {
            fs::write(&copy, bytes)?;
            anyhow::Ok(Journal::open(copy.clone())?.1)
        };
        let (mut journal, plan) = Journal::open(path.clone())?;
        let (mut planner, mut torn) = (Planner::new(plan), 0);
        for plan in history(2).take(100) {
            let earlier = planner.plan().clone();
            let change = reach(&mut planner, &plan);
            journal.record(change.as_ref(), &plan)?;
            let bytes = fs::read(&path)?;
            assert_eq!(read(&bytes)?, plan);
            let first_line = bytes.iter().position(|byte| *byte == b'\n').context("no line")? + 1;
            assert!(bytes.len() < 2 * first_line);
            if change.is_some() && bytes.len() > first_line {
                assert_eq!(read(&bytes[..bytes.len() - 2])?, earlier);
                torn += 1;
            }
        }
        assert!(torn > 20, "only {torn} changes were appended");
        Ok(())
    }
}

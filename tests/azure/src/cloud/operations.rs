//! Long-running operations: how they start, collide, end and are polled.

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Cloud, State, api_version, guid};
use crate::{
    Answer, Error, Overlap,
    id::{Id, Kind},
    message::Request,
};

const PREEMPTED: &str = "OperationPreempted";

pub(super) struct Operation {
    name: String,
    target: Id,
    /// The children, such as a scale set's instances, that it creates, updates or deletes.
    members: Vec<Id>,
    started: Timestamp,
    due: Instant,
    /// The failure that awaits it.
    doom: Option<Error>,
    end: Option<(Timestamp, Result<(), Error>)>,
}

impl Cloud {
    /// Starts the operation for a write whose desired state is already stored, and returns its number.
    pub(super) fn begin(&mut self, request: &Request, target: &Id, members: Vec<Id>) -> usize {
        let seconds = match target.kind() {
            Kind::ScaleSet => 10,
            Kind::Instance | Kind::Vm => 15,
            _ => 3,
        };
        let code = if target.kind().is_compute() { "InternalExecutionError" } else { "InternalServerError" };
        self.serial += 1;
        self.operations.push(Operation {
            name: guid(self.serial),
            target: target.clone(),
            members,
            started: Timestamp::now(),
            due: Instant::now() + self.behaviour.scaled(seconds),
            doom: request.doomed.then(|| Error::new(500, code, "An internal error occurred. Please retry later.")),
            end: None,
        });
        self.operations.len() - 1
    }

    /// Adds the headers that lead to an operation. `Location` is for answers that carry no resource.
    pub(super) fn announce(&self, request: &Request, number: usize, mut answer: Answer) -> Answer {
        let Operation { name, target, .. } = &self.operations[number];
        let base = format!("{}{}", request.origin, target.truncate(2));
        let Some(version) = api_version(target) else {
            return answer.header("location", format!("{base}/operationresults/{name}?api-version=2021-04-01"));
        };
        let provider = if target.kind().is_compute() { "Microsoft.Compute" } else { "Microsoft.Network" };
        let base = format!("{base}/providers/{provider}/locations/{}", self.location(target));
        let status = format!("{base}/operations/{name}?api-version={version}");
        if answer.body.is_null() && target.kind().is_compute() {
            answer = answer.header("location", format!("{status}&monitor=true"));
        } else if answer.body.is_null() {
            answer = answer.header("location", format!("{base}/operationResults/{name}?api-version={version}"));
        }
        self.advise_pause(answer.header("azure-asyncoperation", status))
    }

    fn advise_pause(&self, answer: Answer) -> Answer {
        match self.behaviour.scaled(4).as_secs() {
            0 => answer,
            seconds => answer.header("retry-after", seconds),
        }
    }

    fn running(&self) -> impl Iterator<Item = (usize, &Operation)> {
        self.operations.iter().enumerate().filter(|(_, operation)| operation.end.is_none())
    }

    /// Refuses a write, or cancels the operations in its way.
    pub(super) fn make_way(&mut self, id: &Id) -> Result<(), Error> {
        let (root, compute) = (id.root(), id.kind().is_compute());
        let deleting = |id| self.resources.get(id).is_some_and(|resource| resource.state == State::Deleting);
        if compute && (deleting(&root) || deleting(id)) {
            let message = format!("The operation is not allowed on {id} since it is marked for deletion.");
            return Err(Error::new(409, "OperationNotAllowed", message));
        }
        let overlap = if compute { self.behaviour.overlap } else { Overlap::Conflict };
        let in_the_way = |operation: &Operation| match overlap {
            Overlap::Allow => operation.target == *id || operation.members.contains(id),
            _ => operation.target.root() == root,
        };
        let others: Vec<_> = self.running().filter(|(_, other)| in_the_way(other)).map(|(number, _)| number).collect();
        for number in others {
            if overlap != Overlap::Preempt {
                return Err(Error::busy(id));
            }
            let message = "Operation execution has been preempted by a more recent operation.";
            self.operations[number].doom = Some(Error::new(409, PREEMPTED, message));
            self.finish(number);
        }
        Ok(())
    }

    /// When the next operation ends, if one is running.
    pub fn next_due(&self) -> Option<Instant> {
        self.running().map(|(_, operation)| operation.due).min()
    }

    /// Ends the operations whose time has come.
    pub fn advance(&mut self) {
        let now = Instant::now();
        self.finish_where(|operation| operation.due <= now).ok();
    }

    /// Ends the operations on and below `scope` now, and returns the first failure among them.
    pub fn hurry(&mut self, scope: &Id) -> Result<(), Error> {
        let result = self.finish_where(|operation| operation.target.within(scope));
        self.freed.retain(|prefix, _| !prefix.within(scope));
        result
    }

    fn finish_where(&mut self, chosen: impl Fn(&Operation) -> bool) -> Result<(), Error> {
        let mut due: Vec<_> = self.running().filter(|(_, it)| chosen(it)).map(|(at, it)| (it.due, at)).collect();
        due.sort();
        let failures: Vec<_> = due.into_iter().filter_map(|(_, number)| self.finish(number)).collect();
        failures.into_iter().next().map_or(Ok(()), Err)
    }

    /// Ends an operation, and returns its failure if it has one.
    pub(super) fn finish(&mut self, number: usize) -> Option<Error> {
        let Operation { target, members, doom, .. } = &self.operations[number];
        let (target, members, doom) = (target.clone(), members.clone(), doom.clone());
        let failures: Vec<_> = members.iter().filter_map(|member| self.conclude(member, doom.clone())).collect();
        let failure = self.conclude(&target, doom.or(failures.into_iter().next()));
        self.operations[number].end = Some((Timestamp::now(), failure.clone().map_or(Ok(()), Err)));
        failure
    }

    /// Makes one resource's desired state real, unless that fails: then what worked before goes on working.
    fn conclude(&mut self, id: &Id, failure: Option<Error>) -> Option<Error> {
        let pending = self.pending.remove(id).transpose();
        let resource = self.resources.get_mut(id)?;
        match failure.map_or(pending, Err) {
            Err(error) => {
                resource.state = State::Failed(error.clone());
                return Some(error);
            }
            Ok(_) if resource.state == State::Deleting => self.erase(id),
            Ok(attachments) => {
                resource.version += u64::from(id.kind() == Kind::Vm && !resource.provisioned);
                resource.state = State::Succeeded;
                resource.provisioned = true;
                if let Some(attachments) = attachments {
                    self.connect(id, attachments);
                }
            }
        }
        None
    }

    pub(super) fn poll(&self, request: &Request) -> Result<Answer, Error> {
        let name = request.path.name();
        let operation = self.operations.iter().rfind(|operation| operation.name == name);
        let operation = operation.ok_or_else(|| Error::new(404, "NotFound", format!("Operation {name} not found.")))?;
        if request.path.key().contains("/operationresults/") || request.parameter("monitor").is_some() {
            return match &operation.end {
                None => Ok(self.advise_pause(Answer::new(202, Value::Null))),
                Some((_, result)) => result.clone().map(|()| Answer::new(200, Value::Null)),
            };
        }
        let mut body = match &operation.end {
            None => json!({"status": "InProgress"}),
            Some((_, Ok(()))) => json!({"status": "Succeeded"}),
            Some((_, Err(error))) => {
                json!({"status": if error.code == PREEMPTED { "Canceled" } else { "Failed" }, "error": error.object()})
            }
        };
        if operation.target.kind().is_compute() {
            body["name"] = json!(operation.name);
            body["startTime"] = json!(operation.started);
            if let Some((time, _)) = &operation.end {
                body["endTime"] = json!(time);
            }
        }
        let answer = Answer::new(200, body);
        Ok(if operation.end.is_none() { self.advise_pause(answer) } else { answer })
    }
}

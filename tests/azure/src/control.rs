//! The paths under `/simulator/`, through which the lab lets another process steer the simulator.

use axum::http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Azure, Behaviour, Error, Fault, Pool, Upstream, json::fill, message::Request};

/// The body of `POST /simulator/control`. Each is the method of [`Azure`] with the same name and arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Command {
    /// Sets the given fields of [`Behaviour`], and answers with all of them.
    Configure(Value),
    /// See [`Azure::settle`].
    Settle,
    /// See [`Azure::inject`].
    Inject(Fault),
    /// See [`Azure::clear_faults`].
    ClearFaults,
    /// See [`Azure::add_pool`].
    AddPool(Pool),
    /// See [`Azure::add_prefix`].
    AddPrefix { group: String, name: String, length: u8 },
    /// See [`Azure::add_nat_gateway`].
    AddNatGateway { subnet: String },
    /// See [`Azure::scale`].
    Scale { id: String, capacity: u32 },
    /// See [`Azure::reimage`].
    Reimage { id: String },
    /// See [`Azure::strip`].
    Strip { id: String },
    /// See [`Azure::erase`].
    Erase { id: String },
    /// See [`Azure::provide_upstream`].
    ProvideUpstream(Upstream),
    /// See [`Azure::withdraw_upstream`].
    WithdrawUpstream(Upstream),
}

impl Azure {
    /// Serves a path under `/simulator/`.
    pub(crate) fn control(&self, request: Request) -> Result<Value, Error> {
        match (&request.method, request.path.key()) {
            (&Method::GET, "/simulator/log") => Ok(json!(self.log())),
            (&Method::GET, "/simulator/wiring") => Ok(json!(self.machines())),
            (&Method::POST, "/simulator/control") => {
                serde_json::from_value(request.body).map_err(invalid).and_then(|command| self.run(command))
            }
            (method, path) => Err(Error::new(404, "NotFound", format!("The simulator has no {method} {path}."))),
        }
    }

    /// Carries out a command, and returns what its method returns.
    fn run(&self, command: Command) -> Result<Value, Error> {
        match command {
            Command::Configure(fields) => return self.merge_behaviour(fields),
            Command::Settle => self.settle(),
            Command::Inject(fault) => self.inject(fault),
            Command::ClearFaults => self.clear_faults(),
            Command::AddPool(pool) => return Ok(json!(self.add_pool(&pool)?)),
            Command::AddPrefix { group, name, length } => return Ok(json!(self.add_prefix(&group, &name, length)?)),
            Command::AddNatGateway { subnet } => return Ok(json!(self.add_nat_gateway(&subnet)?)),
            Command::Scale { id, capacity } => self.scale(&id, capacity)?,
            Command::Reimage { id } => self.reimage(&id)?,
            Command::Strip { id } => self.strip(&id)?,
            Command::Erase { id } => self.erase(&id),
            Command::ProvideUpstream(gateway) => return Ok(json!(self.provide_upstream(&gateway)?)),
            Command::WithdrawUpstream(gateway) => self.withdraw_upstream(&gateway)?,
        }
        Ok(json!({}))
    }

    fn merge_behaviour(&self, mut fields: Value) -> Result<Value, Error> {
        self.with(|state| {
            fill(&mut fields, &json!(state.cloud.behaviour));
            let behaviour = Behaviour::deserialize(&fields).map_err(invalid)?;
            if behaviour.speed < 0.001 {
                return Err(invalid("speed must be at least 0.001"));
            }
            state.cloud.behaviour = behaviour;
            Ok(fields)
        })
    }
}

fn invalid(cause: impl ToString) -> Error {
    Error::bad("InvalidCommand", cause.to_string())
}

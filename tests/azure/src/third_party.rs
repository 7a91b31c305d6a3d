//! What someone other than the controller does to the subscription: no token, role, throttling, fault or log.

use axum::http::Method;
use serde_json::{Value, json};

use crate::{
    Answer, Azure, Error,
    cloud::Cloud,
    id::Id,
    json::{each_object, items},
    message::Request,
};

/// Waits for the operations in the way, makes a request, and waits for its own operation. The waits take no time.
fn at_once(cloud: &mut Cloud, method: Method, id: &str, body: Value) -> Result<(), Error> {
    let request = Request::third_party(method, id, body);
    cloud.hurry(&request.path.root()).ok();
    cloud.answer(&request, &|_| true)?;
    cloud.hurry(&request.path.root())
}

fn read(cloud: &mut Cloud, id: &str) -> Result<Value, Error> {
    Ok(cloud.answer(&Request::third_party(Method::GET, id, Value::Null), &|_| true)?.body)
}

impl Azure {
    /// Makes a request whose operation takes its time. `path` may also be an operation's URL or under `/simulator/`.
    pub fn request(&self, method: &str, path: &str, body: Value) -> Answer {
        let Ok(method) = method.to_ascii_uppercase().parse() else {
            return Error::new(405, "MethodNotAllowed", format!("'{method}' is not an HTTP method.")).into();
        };
        let request = Request::third_party(method, path, body);
        let answer = if request.path.key().starts_with("/simulator/") {
            self.control(request).map(|body| Answer::new(200, body))
        } else {
            self.with(|state| state.cloud.answer(&request, &|_| true))
        };
        answer.unwrap_or_else(Answer::from)
    }

    /// A resource, with every id spelled as it was created.
    pub fn get(&self, id: &str) -> Option<Value> {
        self.with(|state| read(&mut state.cloud, id).ok())
    }

    /// Everything in a collection. One that does not exist is empty.
    pub fn list(&self, path: &str) -> Vec<Value> {
        items(&self.get(path).unwrap_or_default()["value"]).to_vec()
    }

    /// Writes a resource at once, after ending the operations that run on it, and returns the result.
    pub fn put(&self, id: &str, body: Value) -> Result<Value, Error> {
        self.with(|state| {
            at_once(&mut state.cloud, Method::PUT, id, body)?;
            read(&mut state.cloud, id)
        })
    }

    /// Reads, changes and writes a resource in one step. `change` must not use the simulator.
    pub fn edit(&self, id: &str, change: impl FnOnce(&mut Value)) -> Result<Value, Error> {
        self.with(|state| {
            let mut body = read(&mut state.cloud, id)?;
            change(&mut body);
            at_once(&mut state.cloud, Method::PUT, id, body)?;
            read(&mut state.cloud, id)
        })
    }

    /// Deletes a resource at once unless it is in use. A group takes its contents with it.
    pub fn delete(&self, id: &str) -> Result<(), Error> {
        self.with(|state| at_once(&mut state.cloud, Method::DELETE, id, Value::Null))
    }

    /// Makes a resource vanish even while it is in use, leaving references to it dangling.
    pub fn erase(&self, id: &str) {
        self.with(|state| state.cloud.erase(&Id::new(id)));
    }

    /// Resizes a scale set. New instances get the model, and the newest go first.
    ///
    /// An instance that finds no address is left `Failed`, and that is the error.
    pub fn scale(&self, set: &str, capacity: u32) -> Result<(), Error> {
        self.edit(set, |set| set["sku"]["capacity"] = json!(capacity)).map(drop)
    }

    /// Replaces one instance as an upgrade does: first one more, then that one fewer.
    pub fn surge(&self, set: &str, instance: u32) -> Result<(), Error> {
        self.edit(set, |set| set["sku"]["capacity"] = json!(set["sku"]["capacity"].as_u64().map(|now| now + 1)))?;
        self.delete(&format!("{set}/virtualMachines/{instance}"))
    }

    /// Reimages an instance, which gives it the model.
    pub fn reimage(&self, instance: &str) -> Result<(), Error> {
        self.with(|state| at_once(&mut state.cloud, Method::POST, &format!("{instance}/reimage"), Value::Null))
    }

    /// Leaves a resource `Failed` until it is written again. Its addresses go on working.
    pub fn fail(&self, id: &str) -> Result<(), Error> {
        self.with(|state| state.cloud.fail(&Id::new(id)))
    }

    /// Removes the secondary ipConfigurations of an instance, a scale set's model or a NIC.
    pub fn strip(&self, id: &str) -> Result<(), Error> {
        self.edit_configurations(id, |all| {
            if all.len() > 1 {
                all.retain(|configuration| configuration["properties"]["primary"] == true);
            }
        })
    }

    /// Changes each list of ipConfigurations in an instance, a scale set's model or a NIC.
    pub fn edit_configurations(&self, id: &str, change: impl Fn(&mut Vec<Value>)) -> Result<(), Error> {
        let each = |body: &mut Value| {
            each_object(body, &mut |fields| {
                if let Some(Value::Array(all)) = fields.get_mut("ipConfigurations") {
                    change(all);
                }
            });
        };
        self.edit(id, each).map(drop)
    }
}

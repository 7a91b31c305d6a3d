//! A bare client that calls the simulator in process, as the controller would.

use std::time::Duration;

use mooring_azure_sim::{Azure, Machine, http, lab};
use serde_json::{Value, json};

pub const ORIGIN: &str = "https://arm.test";
pub const SET: &str = lab::SCALE_SET_ID;
pub const CONFIGURATIONS: &str = "/networkInterfaceConfigurations/0/properties/ipConfigurations";

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: Value,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn outcome(&self) -> (u16, &str) {
        (self.status, self.body["error"]["code"].as_str().unwrap_or_default())
    }
}

pub async fn raw(azure: &Azure, method: &str, url: &str, headers: &[(&str, &str)], body: String) -> Reply {
    let mut request = http::Request::builder().method(method).uri(url);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let (head, body) = azure.handle(request.body(body.into()).unwrap()).await.into_parts();
    let body = if body.is_empty() { Value::Null } else { serde_json::from_slice(&body).unwrap() };
    Reply { status: head.status.as_u16(), headers: head.headers, body }
}

/// A path's URL with the right API version. A URL is left as it is.
pub fn url(path: &str) -> String {
    let version = match path.to_lowercase() {
        path if path.starts_with("https:") => None,
        path if !path.contains("microsoft.compute") => Some("2024-03-01"),
        path if path.contains("/networkinterfaces") || path.contains("/publicipaddresses") => Some("2018-10-01"),
        _ => Some("2024-07-01"),
    };
    version.map_or(path.to_owned(), |version| format!("{ORIGIN}{path}?api-version={version}"))
}

pub async fn send(azure: &Azure, method: &str, path: &str, if_match: Option<&str>, body: &Value) -> Reply {
    let bearer = format!("Bearer {}", azure.token());
    let mut headers = vec![("authorization", bearer.as_str())];
    headers.extend(if_match.map(|etag| ("if-match", etag)));
    raw(azure, method, &url(path), &headers, if body.is_null() { String::new() } else { body.to_string() }).await
}

pub async fn get(azure: &Azure, path: &str) -> Reply {
    send(azure, "GET", path, None, &Value::Null).await
}

pub async fn put(azure: &Azure, path: &str, body: &Value) -> Reply {
    send(azure, "PUT", path, None, body).await
}

pub async fn delete(azure: &Azure, path: &str) -> Reply {
    send(azure, "DELETE", path, None, &Value::Null).await
}

/// Polls an accepted write's operation until it ends, and returns its last status.
pub async fn wait(azure: &Azure, accepted: Reply) -> Value {
    let operation = accepted.header("azure-asyncoperation").unwrap_or_else(|| panic!("no operation: {accepted:?}"));
    loop {
        let poll = get(azure, operation).await;
        assert_eq!(poll.status, 200);
        if poll.body["status"] != "InProgress" {
            return poll.body;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

pub fn instance(number: u32) -> String {
    format!("{SET}/virtualMachines/{number}")
}

pub fn machine(azure: &Azure, name: &str) -> Machine {
    azure.machines().into_iter().find(|machine| machine.name == name).expect(name)
}

pub fn names(azure: &Azure) -> Vec<String> {
    azure.machines().into_iter().map(|machine| machine.name).collect()
}

/// The gateway pool's model with one more ipConfiguration, drawing from a prefix.
pub fn profile(azure: &Azure, prefix: &str) -> Value {
    let mut profile = azure.get(SET).unwrap()["properties"]["virtualMachineProfile"]["networkProfile"].take();
    let all = profile.pointer_mut(CONFIGURATIONS).unwrap().as_array_mut().unwrap();
    all.truncate(1);
    all.push(json!({"name": "egress", "properties": {
        "primary": false,
        "subnet": {"id": lab::SUBNET_ID},
        "publicIPAddressConfiguration": {"name": "egress", "properties": {"publicIPPrefix": {"id": prefix}}},
    }}));
    profile
}

pub fn set_body(azure: &Azure, profile: &Value) -> Value {
    let properties = json!({"virtualMachineProfile": {"networkProfile": profile}});
    json!({"location": lab::LOCATION, "sku": azure.get(SET).unwrap()["sku"], "properties": properties})
}

pub fn instance_body(profile: &Value) -> Value {
    json!({"properties": {"networkProfileConfiguration": profile}})
}

pub fn prefix_id(name: &str) -> String {
    lab::id(lab::GROUP, &format!("Microsoft.Network/publicIPPrefixes/{name}"))
}

pub fn prefix_body(length: u8) -> Value {
    json!({"location": lab::LOCATION, "sku": {"name": "Standard"}, "properties": {"prefixLength": length}})
}

/// One worker, two gateway nodes, and an unused prefix with the profile that would use it.
pub fn world(length: u8) -> (Azure, String, Value) {
    let azure = Azure::lab(1, 2);
    let prefix = azure.add_prefix(lab::GROUP, "egress", length).unwrap();
    let profile = profile(&azure, &prefix);
    (azure, prefix, profile)
}

/// The same, with the prefix in the model and on both instances.
pub fn wired(length: u8) -> (Azure, String, Value) {
    let (azure, prefix, profile) = world(length);
    azure.put(SET, set_body(&azure, &profile)).unwrap();
    for number in 0..2 {
        azure.put(&instance(number), instance_body(&profile)).unwrap();
    }
    (azure, prefix, profile)
}

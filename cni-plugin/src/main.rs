//! The chained CNI plugin. It passes plain pods through by itself, and holds any other until the daemon says that
//! its gateways work.

mod daemon;

use std::{env, fs, io, path::PathBuf, process::ExitCode, time::Duration};

use mooring_cni::{Request, SANDBOXES, STATE_DIR, Sandbox, SandboxId, VERSIONS, defaults};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{json, value::RawValue};

/// Longer than the daemon waits for a path, so that its reason arrives; shorter than kubelet's two minutes.
const ADD_TIMEOUT: Duration = Duration::from_secs(45);
/// For calls that the daemon answers from memory or can make up for later.
const SHORT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    cni_version: String,
    prev_result: Option<Box<RawValue>>,
    runtime_config: Option<RuntimeConfig>,
    state_dir: Option<PathBuf>,
    #[serde(rename = "cni.dev/valid-attachments")]
    valid_attachments: Option<Vec<Attachment>>,
}

#[derive(Deserialize)]
struct RuntimeConfig {
    #[serde(rename = "io.kubernetes.cri.pod-annotations")]
    annotations: Option<Annotations>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.azure.com/static-gateway-configuration")]
    gateway: Option<String>,
    #[serde(rename = "egressgateway.kubernetes.azure.com/defaulted")]
    defaulted: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Attachment {
    #[serde(rename = "containerID")]
    container_id: SandboxId,
}

/// The specification's error codes.
#[derive(Clone, Copy)]
enum Code {
    IncompatibleVersion = 1,
    BadEnvironment = 4,
    BadJson = 6,
    BadConfig = 7,
    TryAgain = 11,
}

struct Error(Code, String);

fn main() -> ExitCode {
    let command = env::var("CNI_COMMAND").unwrap_or_default();
    if command.is_empty() {
        eprintln!("mooring-cni {}: a chained CNI plugin; the container runtime calls it", env!("CARGO_PKG_VERSION"));
        return ExitCode::FAILURE;
    }
    let config: Result<Config, Error> = io::read_to_string(io::stdin())
        .and_then(|text| Ok(serde_json::from_str(&text)?))
        .map_err(|error| Error(Code::BadJson, format!("cannot read the network configuration: {error}")));
    let version = config.as_ref().map_or(VERSIONS[VERSIONS.len() - 1], |config| &config.cni_version).to_owned();
    let outcome = match command.as_str() {
        "VERSION" => Ok(json!({"cniVersion": version, "supportedVersions": VERSIONS}).to_string()),
        "DEL" => {
            // The daemon's own sweep makes up for a call that fails, and an error here would keep the pod from ending.
            let _ = config.and_then(|config| config.del());
            Ok(String::new())
        }
        _ => config.and_then(|config| config.run(&command)),
    };
    match outcome {
        Ok(output) => {
            print!("{output}");
            ExitCode::SUCCESS
        }
        Err(Error(code, message)) => {
            print!("{}", json!({"cniVersion": version, "code": code as u8, "msg": format!("Mooring: {message}")}));
            ExitCode::FAILURE
        }
    }
}

impl Config {
    fn run(&self, command: &str) -> Result<String, Error> {
        let since = match command {
            "ADD" => "0.3.0",
            "CHECK" => "0.4.0",
            "GC" | "STATUS" => "1.1.0",
            _ => return Err(Error(Code::BadEnvironment, format!("CNI_COMMAND {command:?} is unknown"))),
        };
        let version = self.cni_version.as_str();
        if !VERSIONS.contains(&version) || version < since {
            return Err(Error(Code::IncompatibleVersion, format!("no {command} in CNI version {version:?}")));
        }
        match command {
            "ADD" => return self.add(),
            "CHECK" if self.names_gateway() == Some(true) || self.is_attached(&sandbox_id()?) => {
                self.ask(&Request::Check(sandbox_id()?), SHORT_TIMEOUT)?
            }
            "GC" => self.gc(),
            // One plugin that fails STATUS makes the whole node unready, and plain pods need nothing from Mooring.
            _ => {}
        }
        Ok(String::new())
    }

    fn add(&self) -> Result<String, Error> {
        let previous = self.prev_result.as_ref().ok_or_else(|| {
            Error(Code::BadConfig, "there is no prevResult: the plugin must come after the primary one".into())
        })?;
        if self.may_use_gateway() {
            let pod_uid = argument("K8S_POD_UID");
            let sandbox = Sandbox {
                id: sandbox_id()?,
                netns: variable("CNI_NETNS")?.into(),
                interface: variable("CNI_IFNAME")?,
                pod_uid: pod_uid.ok_or_else(|| Error(Code::BadEnvironment, "CNI_ARGS lacks K8S_POD_UID".into()))?,
            };
            self.ask(&Request::Add(sandbox), ADD_TIMEOUT)?;
        }
        Ok(previous.get().to_owned())
    }

    fn del(&self) -> Result<(), Error> {
        // The annotation does not tell, since it may have been added while the pod ran.
        let id = sandbox_id()?;
        if self.is_attached(&id) {
            self.ask(&Request::Del(id), SHORT_TIMEOUT)?;
        }
        Ok(())
    }

    fn gc(&self) {
        // A missing list is no knowledge, unlike an empty one.
        if let Some(valid) = &self.valid_attachments {
            let valid = valid.iter().map(|attachment| attachment.container_id.clone()).collect();
            let _ = self.ask(&Request::Gc(valid), SHORT_TIMEOUT);
        }
    }

    fn annotations(&self) -> Option<&Annotations> {
        self.runtime_config.as_ref()?.annotations.as_ref()
    }

    /// Whether the pod's own annotation opts in or out, if it has one.
    fn names_gateway(&self) -> Option<bool> {
        Some(!self.annotations()?.gateway.as_ref()?.trim().eq_ignore_ascii_case("none"))
    }

    fn may_use_gateway(&self) -> bool {
        let own = self.names_gateway();
        if own == Some(true) || (own.is_none() && self.annotations().is_some_and(|all| all.defaulted.is_some())) {
            return true;
        }
        // The runtime calls a plugin by its whole path.
        let file = PathBuf::from(env::args_os().next().unwrap_or_default()).with_file_name(defaults::FILE);
        match fs::read_to_string(file) {
            Ok(file) => argument("K8S_POD_NAMESPACE").is_some_and(|name| defaults::covers(&file, &name, own.is_some())),
            // If the file is there and cannot be read, only the daemon can tell.
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    fn is_attached(&self, id: &SandboxId) -> bool {
        self.state_dir().join(SANDBOXES).join(id.as_str()).exists()
    }

    fn state_dir(&self) -> PathBuf {
        self.state_dir.clone().unwrap_or_else(|| STATE_DIR.into())
    }

    fn ask(&self, request: &Request, timeout: Duration) -> Result<(), Error> {
        let unreachable = |error| {
            Err(format!(
                "the pod or its namespace names a static gateway, but mooring-daemon does not answer on this node ({error}); \
                 the pod waits so that it cannot leave from another address"
            ))
        };
        daemon::ask(&self.state_dir(), request, timeout)
            .unwrap_or_else(unreachable)
            .map_err(|message| Error(Code::TryAgain, message))
    }
}

fn variable(name: &str) -> Result<String, Error> {
    env::var(name).map_err(|error| Error(Code::BadEnvironment, format!("{name}: {error}")))
}

fn argument(name: &str) -> Option<String> {
    let arguments = env::var("CNI_ARGS").ok()?;
    arguments.split(';').find_map(|argument| argument.strip_prefix(name)?.strip_prefix('=')).map(Into::into)
}

fn sandbox_id() -> Result<SandboxId, Error> {
    let id = variable("CNI_CONTAINERID")?;
    id.try_into().map_err(|error| Error(Code::BadEnvironment, format!("CNI_CONTAINERID: {error}")))
}

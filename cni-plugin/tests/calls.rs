//! The plugin as a runtime calls it.

use std::{
    assert_matches, fs,
    io::{BufRead, BufReader, Write},
    os::unix::{net::UnixListener, process::CommandExt},
    path::Path,
    process::{Command, Stdio},
    thread::{self, JoinHandle},
};

use mooring_cni::{ANNOTATIONS_CAPABILITY, Request, Response, SANDBOXES, SOCKET, VERSIONS, defaults};
use serde_json::{Value, json};
use tempfile::TempDir;

const ANNOTATION: &str = "kubernetes.azure.com/static-gateway-configuration";

fn call(command: &str, input: impl ToString) -> Result<Value, Value> {
    call_in(Path::new("/nonexistent"), command, input)
}

/// Calls the plugin as if it were installed in `directory`.
fn call_in(directory: &Path, command: &str, input: impl ToString) -> Result<Value, Value> {
    let mut plugin = Command::new(env!("CARGO_BIN_EXE_mooring-cni"))
        .arg0(directory.join("mooring-cni"))
        .envs([("CNI_COMMAND", command), ("CNI_CONTAINERID", "abc"), ("CNI_IFNAME", "eth0")])
        .envs([
            ("CNI_NETNS", "/var/run/netns/x"),
            ("CNI_ARGS", "IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_UID=u-1"),
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    plugin.stdin.take().unwrap().write_all(input.to_string().as_bytes()).unwrap();
    let output = plugin.wait_with_output().unwrap();
    let value = if output.stdout.is_empty() { Value::Null } else { serde_json::from_slice(&output.stdout).unwrap() };
    if output.status.success() { Ok(value) } else { Err(value) }
}

fn config(state: &TempDir, version: &str, annotations: Value) -> Value {
    json!({
        "cniVersion": version, "name": "pods", "type": "mooring-cni", "stateDir": state.path(),
        "prevResult": {"cniVersion": version, "ips": [{"address": "10.244.0.5/24"}], "vendor": [1]},
        "runtimeConfig": {ANNOTATIONS_CAPABILITY: annotations},
    })
}

fn daemon(state: &TempDir, response: Response) -> JoinHandle<Request> {
    let _ = fs::remove_file(state.path().join(SOCKET));
    let listener = UnixListener::bind(state.path().join(SOCKET)).unwrap();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let request = BufReader::new(&stream).lines().next().unwrap().unwrap();
        writeln!(stream, "{}", json!(response)).unwrap();
        serde_json::from_str(&request).unwrap()
    })
}

#[test]
fn a_plain_pod_passes_in_every_version_with_no_daemon() {
    let state = TempDir::new().unwrap();
    for version in VERSIONS {
        for annotations in [json!(null), json!({}), json!({"other": ANNOTATION})] {
            let config = config(&state, version, annotations);
            assert_eq!(call("ADD", &config), Ok(config["prevResult"].clone()));
            assert_eq!(call("DEL", &config), Ok(Value::Null));
        }
    }
}

#[test]
fn an_annotated_pod_waits_while_there_is_no_daemon() {
    let state = TempDir::new().unwrap();
    for (command, gateway) in [("ADD", "partner"), ("ADD", ""), ("CHECK", "partner")] {
        let error = call(command, config(&state, "1.0.0", json!({ANNOTATION: gateway}))).unwrap_err();
        assert_eq!((&error["code"], &error["cniVersion"]), (&json!(11), &json!("1.0.0")));
        assert!(error["msg"].as_str().unwrap().contains("mooring-daemon does not answer"), "{error}");
    }
}

#[test]
fn with_no_daemon_a_default_holds_only_the_pods_that_it_covers() {
    let state = TempDir::new().unwrap();
    let marked = json!({"egressgateway.kubernetes.azure.com/defaulted": "true"});
    let held = |file: String| {
        fs::write(state.path().join(defaults::FILE), file).unwrap();
        [json!({}), json!({ANNOTATION: " None"}), marked.clone()]
            .map(|annotations| call_in(state.path(), "ADD", config(&state, "1.0.0", annotations)).is_err())
    };
    assert_eq!(held(defaults::line("shop2", true) + "\n" + &defaults::line("sho", false)), [false, false, true]);
    assert_eq!(held(defaults::line("shop", false)), [true, false, true]);
    assert_eq!(held(defaults::line("shop", true)), [true, true, true]);
}

#[test]
fn an_annotated_pod_gets_the_daemons_verdict() {
    let state = TempDir::new().unwrap();
    let config = config(&state, "0.3.1", json!({ANNOTATION: "partner"}));
    let asked = daemon(&state, Ok(()));
    assert_eq!(call("ADD", &config), Ok(config["prevResult"].clone()));
    assert_matches!(asked.join().unwrap(), Request::Add(sandbox) if sandbox.pod_uid == "u-1");
    daemon(&state, Err("no such gateway".into()));
    assert_eq!(call("ADD", &config).unwrap_err()["msg"], "Mooring: no such gateway");
}

#[test]
fn del_succeeds_whatever_happens() {
    let state = TempDir::new().unwrap();
    fs::create_dir(state.path().join(SANDBOXES)).unwrap();
    fs::write(state.path().join(SANDBOXES).join("abc"), "").unwrap();
    let config = config(&state, "1.0.0", json!({}));
    assert_eq!(call("DEL", "not JSON"), Ok(Value::Null));
    assert_eq!(call("DEL", &config), Ok(Value::Null));
    let asked = daemon(&state, Err("broken".into()));
    assert_eq!(call("DEL", &config), Ok(Value::Null));
    assert_matches!(asked.join().unwrap(), Request::Del(id) if id.as_str() == "abc");
}

#[test]
fn status_and_gc_never_fail_the_node() {
    let state = TempDir::new().unwrap();
    let mut config = config(&state, "1.1.0", json!({}));
    config["cni.dev/valid-attachments"] = json!([{"containerID": "kept", "ifname": "eth0"}]);
    assert_eq!(call("STATUS", &config), Ok(Value::Null));
    assert_eq!(call("GC", &config), Ok(Value::Null));
    let asked = daemon(&state, Ok(()));
    assert_eq!(call("GC", &config), Ok(Value::Null));
    assert_matches!(asked.join().unwrap(), Request::Gc(valid) if valid.len() == 1 && valid[0].as_str() == "kept");
}

#[test]
fn errors_carry_the_specifications_codes() {
    let state = TempDir::new().unwrap();
    let code = |command, input: String| call(command, input).unwrap_err()["code"].clone();
    for (command, version) in [("ADD", "0.2.0"), ("CHECK", "0.3.1"), ("GC", "1.0.0"), ("STATUS", "1.0.0")] {
        assert_eq!(code(command, config(&state, version, json!({})).to_string()), 1);
    }
    assert_eq!(code("ADD", "{".into()), 6);
    assert_eq!(code("ADD", json!({"cniVersion": "1.0.0"}).to_string()), 7);
    let versions = call("VERSION", json!({"cniVersion": "0.4.0"}));
    assert_eq!(versions, Ok(json!({"cniVersion": "0.4.0", "supportedVersions": VERSIONS})));
}

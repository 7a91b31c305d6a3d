//! `mooring-controller check-config`, on files as people save them.

use std::{fs, process::Command};

use mooring_controller::azure::ConfigSource;

const CLEAN: &str =
    r#"{"tenantId": "t", "subscriptionId": "s", "resourceGroup": "g", "aadClientId": "c", "aadClientSecret": "007"}"#;
const YAML: &str = "tenantId: t\nsubscriptionId: s\nresourceGroup: g\naadClientId: c\naadClientSecret: 007\n";

/// Whether the command succeeded, and all that it printed.
fn check(bytes: impl AsRef<[u8]>) -> (bool, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_mooring-controller"))
        .env_clear()
        .arg("check-config")
        .arg(file.path())
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), text.replace(file.path().to_str().unwrap(), "FILE"))
}

#[test]
fn every_way_of_saving_the_file_gives_the_same_config() {
    let read = |bytes: &[u8]| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        ConfigSource { path: file.path().into(), environment: Default::default() }.read().unwrap()
    };
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        YAML.into(),
        format!("\u{feff}---\n# mine\n{YAML}").replace('\n', " \r\n"),
        format!("\u{feff}{CLEAN}").replace(", ", ",\r\n\t"),
        CLEAN
            .replace("tenantId", " TENANTID")
            .replace("aadClientSecret", "aadclientsecret")
            .replace("\"007\"", "\" 007\\n\""),
        format!("{YAML}cloud: ''\nuserAssignedIdentityID:\nuseManagedIdentityExtension: ' False '\nTenantID: t\n"),
        format!("{YAML}aadClientCertPath: null\nrateLimit: {{qps: 1.5, list: [1]}}\n"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(read(&bytes), read(CLEAN.as_bytes()), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn each_cloud_has_its_endpoint_and_authority() {
    for (names, endpoint, authority) in [
        (&["AzurePublicCloud", " azurecloud", ""][..], "management.azure.com/", "login.microsoftonline.com\n"),
        (
            &["AzureUSGovernmentCloud", "AzureUSGovernment", "AzureGovernmentCloud"],
            "management.usgovcloudapi.net/",
            "login.microsoftonline.us\n",
        ),
        (&["AZURECHINACLOUD"], "management.chinacloudapi.cn/", "login.chinacloudapi.cn\n"),
    ] {
        for name in names {
            let (good, text) = check(format!("{YAML}cloud: '{name}'"));
            assert!(good && text.contains(endpoint) && text.contains(authority) && !text.contains("007"), "{text}");
        }
    }
}

#[test]
fn a_bad_file_is_refused_with_its_cause_and_without_its_secret() {
    for (text, cause) in [
        (format!("{YAML}cloud: Mars"), "\"Mars\" is unknown"),
        (format!("{YAML}resourceManagerEndpoint: http://arm.test"), "https://"),
        (format!("{YAML}useManagedIdentityExtension: maybe"), "useManagedIdentityExtension must be true or false"),
        (format!("{YAML}useFederatedWorkloadIdentityExtension: true"), "AZURE_FEDERATED_TOKEN_FILE"),
        (format!("{YAML}AADClientSecret: 0071"), "aadClientSecret is given twice"),
        (YAML.replace("subscriptionId: s", "subscriptionId: ' '"), "subscriptionId is missing"),
        (YAML.replace("aadClientSecret", "password"), "no credentials"),
        (YAML.replace("007", "[007"), "line 5"),
        (CLEAN.replace('}', ""), "JSON or YAML"),
    ] {
        let (good, said) = check(&text);
        assert!(!good && said.contains(cause) && !said.contains("007"), "{text}: {said}");
    }
}

//! Every kind of credential and cloud. The transport is the simulator itself, so no address is ever contacted.

use std::fs;

use mooring_azure_sim::Credential;

use super::*;

const IDENTITY: &str =
    "/subscriptions/s/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/mooring";

async fn works(rig: &mut Rig, name: &str) {
    rig.apply(name, json!({"provisionPublicIps": false}));
    rig.converge().await;
}

async fn says(rig: &mut Rig, reason: &str, parts: &[&str]) {
    rig.apply("gw", json!({"provisionPublicIps": false}));
    let message = rig.until_reason("gw", reason).await;
    assert_says(&message, parts);
    assert!(!rig.azure.secrets().iter().any(|secret| message.contains(secret)), "{message}");
}

#[tokio::test(start_paused = true)]
async fn workload_identity_from_the_environment_alone() {
    let mut rig = Rig::lab(1);
    let file = rig.dir.path().join("token");
    fs::write(&file, "service-account-token").unwrap();
    rig.azure.set_credential("workload", Credential::Federated("service-account-token".into()));
    rig.azure.set_credential(lab::CLIENT_ID, Credential::Secret("not the file's".into()));
    rig.environment = [("AZURE_FEDERATED_TOKEN_FILE", file.to_str().unwrap()), ("AZURE_CLIENT_ID", "workload")]
        .map(|(name, value)| (name.into(), value.into()))
        .into();
    works(&mut rig, "gw").await;
}

#[tokio::test(start_paused = true)]
async fn managed_identities_work_once_they_are_assigned() {
    for (id, resource_id) in [("", None), ("managed-client", Some(IDENTITY)), (IDENTITY, Some(IDENTITY))] {
        let mut rig = Rig::lab(1);
        rig.configure(json!({"useManagedIdentityExtension": true, "userAssignedIdentityID": id}));
        says(&mut rig, "IdentityNotAssigned", &[id, "assign it"]).await;
        rig.azure
            .set_credential("managed-client", Credential::ManagedIdentity { resource_id: resource_id.map(Into::into) });
        rig.converge().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_certificate_is_read_with_its_chain_in_any_order() {
    let mut rig = Rig::lab(1);
    let (file, key) =
        (rig.dir.path().join("client.pem"), rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap());
    let certificate = rcgen::CertificateParams::default().self_signed(&key).unwrap().pem();
    rig.azure.set_credential(lab::CLIENT_ID, Credential::Certificate(certificate.clone()));
    rig.configure(json!({"aadClientSecret": "", "aadClientCertPath": file}));
    fs::write(&file, b"\x30\x82 a PFX file").unwrap();
    says(&mut rig, "InvalidCloudConfig", &["client.pem", "openssl pkcs12"]).await;
    let issuer = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    fs::write(&file, [issuer, key.serialize_pem(), certificate].concat().replace('\n', "\r\n")).unwrap();
    rig.converge().await;
}

#[tokio::test(start_paused = true)]
async fn a_bad_secret_is_explained_and_a_rotated_one_needs_no_restart() {
    let mut rig = Rig::lab(1);
    works(&mut rig, "gw").await;
    rig.azure.set_credential(lab::CLIENT_ID, Credential::ExpiredSecret(lab::CLIENT_SECRET.into()));
    rig.azure.revoke_tokens();
    says(&mut rig, "CredentialsExpired", &[lab::CLIENT_ID, "expired"]).await;
    assert!(rig.is("gw", "Ready"), "traffic does not need Azure's API");
    rig.azure.set_credential(lab::CLIENT_ID, Credential::Secret("second-secret".into()));
    says(&mut rig, "CredentialsRejected", &[lab::CLIENT_ID, lab::TENANT]).await;
    rig.configure(json!({"aadClientSecret": "second-secret"}));
    works(&mut rig, "next").await;
}

#[tokio::test(start_paused = true)]
async fn each_cloud_gets_a_token_for_its_own_endpoint_and_an_unknown_one_is_an_error() {
    for cloud in ["AzurePublicCloud", "azureusgovernment", "AzureChinaCloud"] {
        let mut rig = Rig::lab(1);
        rig.configure(json!({"cloud": "AzureMoonCloud", "resourceManagerEndpoint": ""}));
        says(&mut rig, "InvalidCloudConfig", &["AzureMoonCloud", "AzureChinaCloud"]).await;
        rig.configure(json!({"cloud": cloud, "resourceManagerEndpoint": ""}));
        rig.converge().await;
    }
}

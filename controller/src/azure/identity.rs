//! Tokens for Resource Manager, and what to tell the user when there are none.

use std::{error::Error as _, iter, sync::Arc};

use azure_core::{
    cloud::CustomConfiguration,
    credentials::{Secret, TokenCredential},
    error::ErrorKind,
    http::{ClientOptions, RetryOptions, Transport},
};
use azure_identity::{
    ClientAssertionCredential, ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId, WorkloadIdentityCredential,
    WorkloadIdentityCredentialOptions,
};

use super::{
    Transports,
    certificate::Assertion,
    config::{Identity, Proof},
};
use crate::problem::{Problem, Reason};

/// Microsoft Entra's codes for an expired secret and for an assertion outside its lifetime.
const EXPIRED: [&str; 2] = ["AADSTS7000222", "AADSTS700024"];

/// An identity with its cached token.
pub struct Login {
    identity: Identity,
    credential: Arc<dyn TokenCredential>,
    scope: String,
}

impl Login {
    pub fn new(identity: &Identity, authority: &str, audience: &str, http: &Transports) -> Result<Self, Problem> {
        let credential = credential(identity, authority, http)
            .map_err(|error| Reason::InvalidCloudConfig.because(format!("cannot use {identity}: {error}")))?;
        Ok(Self { identity: identity.clone(), credential, scope: format!("{audience}/.default") })
    }

    pub async fn token(&self) -> Result<Secret, Problem> {
        let answer = self.credential.get_token(&[&self.scope], None).await;
        answer.map(|answer| answer.token).map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &azure_core::Error) -> Problem {
        let identity = &self.identity;
        let cause = iter::successors(Some(error), |&error| error.source()?.downcast_ref()).last().unwrap_or(error);
        // The parser's message about a malformed answer can quote the token in it.
        let mut said =
            if *cause.kind() == ErrorKind::DataConversion { "the answer was malformed".into() } else { causes(cause) };
        if let Identity::Application { proof: Proof::Secret(secret), .. } = identity {
            said = said.replace(secret.secret(), "[secret]");
        }
        let refused = cause.http_status().is_some_and(|status| matches!(u16::from(status), 400..=403));
        let (reason, advice) = match identity {
            _ if *cause.kind() == ErrorKind::Credential => (Reason::InvalidCloudConfig, "correct the cloud config"),
            _ if !refused => {
                (Reason::AzureUnavailable, "Mooring tries again; if it lasts, check the proxy and the CA bundle")
            }
            Identity::Managed(_) => (Reason::IdentityNotAssigned, "assign it to the machines that run the controller"),
            _ if EXPIRED.iter().any(|code| said.contains(code)) => (
                Reason::CredentialsExpired,
                "it has expired; put a new one in the cloud config, which needs no restart",
            ),
            _ => (Reason::CredentialsRejected, "check the tenant, the client and its credentials in the cloud config"),
        };
        reason.because(format!("no token for {identity}: {advice}. The cause: {said}"))
    }
}

/// An error with everything that led to it.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut texts: Vec<_> = iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect();
    texts.dedup();
    texts.join(": ")
}

fn credential(identity: &Identity, authority: &str, http: &Transports) -> azure_core::Result<Arc<dyn TokenCredential>> {
    let mut cloud = CustomConfiguration::default();
    cloud.authority_host = authority.into();
    let transport = if matches!(identity, Identity::Managed(_)) { &http.local } else { &http.remote };
    let client_options = ClientOptions {
        // The caller backs off, and meanwhile says why.
        retry: RetryOptions::none(),
        transport: Some(Transport::new(transport.clone())),
        cloud: Some(Arc::new(cloud.into())),
        ..Default::default()
    };
    let (tenant, client, proof) = match identity.clone() {
        Identity::Application { tenant, client, proof } => (tenant, client, proof),
        Identity::Managed(id) => {
            let user_assigned_id = id.map(|id| match id.to_lowercase().contains("/subscriptions/") {
                true => UserAssignedId::ResourceId(id),
                false => UserAssignedId::ClientId(id),
            });
            let options = ManagedIdentityCredentialOptions { user_assigned_id, client_options };
            return Ok(ManagedIdentityCredential::new(Some(options))?);
        }
    };
    Ok(match proof {
        Proof::Federated(file) => WorkloadIdentityCredential::new(Some(WorkloadIdentityCredentialOptions {
            credential_options: ClientAssertionCredentialOptions { client_options },
            client_id: Some(client),
            tenant_id: Some(tenant),
            token_file_path: Some(file),
        }))?,
        Proof::Secret(secret) => ClientSecretCredential::new(
            &tenant,
            client,
            secret,
            Some(ClientSecretCredentialOptions { client_options }),
        )?,
        Proof::Certificate(file) => {
            let token_endpoint = format!("{}/{tenant}/oauth2/v2.0/token", authority.trim_end_matches('/'));
            let assertion = Assertion { file, client: client.clone(), token_endpoint };
            let options = ClientAssertionCredentialOptions { client_options };
            ClientAssertionCredential::new(tenant, client, assertion, Some(options))?
        }
    })
}

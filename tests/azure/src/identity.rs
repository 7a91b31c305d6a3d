//! The token endpoints of Microsoft Entra and of a machine's managed identity.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};

use crate::{
    Answer, Error,
    json::text,
    lab,
    message::{Request, form},
};

/// The seconds for which a token is valid, as Entra gives them. They run on the wall clock, as clients' caches do.
const LIFETIME: i64 = 3599;

/// Each cloud's Resource Manager also takes tokens made out to its older name.
const AUDIENCE_ALIASES: [(&str, &str); 3] = [
    ("https://management.azure.com", "https://management.core.windows.net"),
    ("https://management.usgovcloudapi.net", "https://management.core.usgovcloudapi.net"),
    ("https://management.chinacloudapi.cn", "https://management.core.chinacloudapi.cn"),
];

/// How a client proves who it is.
#[derive(Clone, Debug)]
pub enum Credential {
    /// A client secret.
    Secret(String),
    /// A client secret that was right until it expired.
    ExpiredSecret(String),
    /// An assertion signed by the RSA key of this PEM certificate.
    Certificate(String),
    /// This service-account token, as workload identity sends it.
    Federated(String),
    /// An identity assigned to the machine.
    ManagedIdentity {
        /// The resource id of a user-assigned identity, or none for the system-assigned one.
        resource_id: Option<String>,
    },
}

struct Token {
    client: String,
    /// What it is for, or none for any.
    audience: Option<String>,
    expires: i64,
}

#[derive(Default)]
pub(crate) struct Directory {
    credentials: BTreeMap<String, Credential>,
    tokens: BTreeMap<String, Token>,
    /// Every secret, assertion and token that there has been.
    pub secrets: BTreeSet<String>,
}

impl Directory {
    pub fn register(&mut self, client: &str, credential: Credential) {
        if let Credential::Secret(secret) | Credential::ExpiredSecret(secret) | Credential::Federated(secret) =
            &credential
        {
            self.secrets.insert(secret.clone());
        }
        self.credentials.insert(client.to_ascii_lowercase(), credential);
    }

    pub fn issue(&mut self, client: &str, audience: Option<&str>) -> String {
        let token = format!("simulated-token-{:032x}", rand::random::<u128>());
        let audience = audience.map(|audience| audience.trim_end_matches('/').to_ascii_lowercase());
        let expires = Timestamp::now().as_second() + LIFETIME;
        self.tokens.insert(token.clone(), Token { client: client.to_owned(), audience, expires });
        self.secrets.insert(token.clone());
        token
    }

    pub fn expire_tokens(&mut self) {
        self.tokens.values_mut().for_each(|token| token.expires = 0);
    }

    /// The client whose token a request carries.
    pub fn authenticate(&self, request: &Request) -> Result<String, Error> {
        let refuse = |code, message: &str| Err(Error::new(401, code, message));
        let Some(bearer) = request.header("authorization").and_then(|value| value.strip_prefix("Bearer ")) else {
            return refuse("AuthenticationFailed", "Authentication failed. The 'Authorization' header is missing.");
        };
        let origin = request.origin.to_ascii_lowercase();
        let ours = |audience: &String| *audience == origin || AUDIENCE_ALIASES.contains(&(&origin, audience));
        match self.tokens.get(bearer) {
            None => refuse("InvalidAuthenticationToken", "The access token is invalid."),
            Some(token) if token.expires <= Timestamp::now().as_second() => {
                refuse("ExpiredAuthenticationToken", "The access token has expired.")
            }
            Some(token) if !token.audience.iter().all(ours) => {
                refuse("InvalidAuthenticationTokenAudience", "The access token was obtained for the wrong audience.")
            }
            Some(token) => Ok(token.client.clone()),
        }
    }

    /// Serves `POST /<tenant>/oauth2/v2.0/token`.
    pub fn entra(&mut self, request: &Request) -> Answer {
        let fields = form(text(&request.body));
        let field = |name: &str| fields.get(name).map_or("", String::as_str);
        let (tenant, client) = (request.path.truncate(1), field("client_id"));
        if tenant.name() != lab::TENANT {
            return refusal(400, "invalid_request", 90002, &format!("Tenant '{}' not found.", tenant.name()));
        }
        if field("grant_type") != "client_credentials" {
            return refusal(400, "unsupported_grant_type", 70003, "The app requested an unsupported grant type.");
        }
        let Some(audience) = field("scope").strip_suffix("/.default") else {
            return refusal(400, "invalid_scope", 1002012, "The scope must be a resource followed by /.default.");
        };
        let Some(credential) = self.credentials.get(&client.to_ascii_lowercase()) else {
            let message = format!("Application with identifier '{client}' was not found in the directory.");
            return refusal(400, "unauthorized_client", 700016, &message);
        };
        let (secret, assertion) = (field("client_secret"), field("client_assertion"));
        let bearer = field("client_assertion_type") == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
        let endpoint = format!("{}{}", request.origin, request.path);
        let problem = match credential {
            Credential::Secret(right) if secret == right => None,
            Credential::ExpiredSecret(old) if secret == old => {
                Some((7000222, "The provided client secret is expired."))
            }
            _ if !secret.is_empty() => Some((7000215, "Invalid client secret provided.")),
            _ if !bearer => Some((7000216, "'client_assertion' or 'client_secret' is required.")),
            Credential::Federated(right) if assertion == right => None,
            Credential::Certificate(pem) => match claims(pem, assertion) {
                None => Some((700027, "The client assertion failed signature validation.")),
                Some(claims) => check_claims(&claims, client, &endpoint),
            },
            _ => Some((700213, "No matching federated identity record found for the presented assertion.")),
        };
        self.secrets.extend([secret, assertion].into_iter().filter(|sent| !sent.is_empty()).map(str::to_owned));
        if let Some((code, message)) = problem {
            return refusal(401, "invalid_client", code, message);
        }
        let token = self.issue(client, Some(audience));
        let body =
            json!({"token_type": "Bearer", "expires_in": LIFETIME, "ext_expires_in": LIFETIME, "access_token": token});
        Answer::new(200, body)
    }

    /// Serves `GET /metadata/identity/oauth2/token`.
    pub fn managed(&mut self, request: &Request) -> Answer {
        let refuse = |why| Answer::new(400, json!({"error": "invalid_request", "error_description": why}));
        if request.header("metadata") != Some("true") {
            return refuse("Required metadata header not specified");
        }
        let Some(resource) = request.parameter("resource") else {
            return refuse("Required query variable 'resource' is missing");
        };
        let by_resource = request.parameter("msi_res_id").or(request.parameter("mi_res_id"));
        let by_client = request.parameter("client_id").or(request.parameter("object_id"));
        let found = self.credentials.iter().find(|(client, credential)| {
            let Credential::ManagedIdentity { resource_id } = credential else { return false };
            match (&by_client, &by_resource) {
                (Some(wanted), _) => wanted.eq_ignore_ascii_case(client),
                (None, Some(wanted)) => resource_id.iter().any(|id| id.eq_ignore_ascii_case(wanted)),
                (None, None) => resource_id.is_none(),
            }
        });
        let Some(client) = found.map(|(client, _)| client.clone()) else { return refuse("Identity not found") };
        let body = json!({
            "access_token": self.issue(&client, Some(&resource)),
            "client_id": client,
            "expires_in": LIFETIME.to_string(),
            "expires_on": (Timestamp::now().as_second() + LIFETIME).to_string(),
            "resource": resource,
            "token_type": "Bearer",
        });
        Answer::new(200, body)
    }
}

fn refusal(status: u16, error: &str, code: u32, message: &str) -> Answer {
    let description = format!("AADSTS{code}: {message}");
    Answer::new(status, json!({"error": error, "error_description": description, "error_codes": [code]}))
}

/// The claims of an assertion that names the certificate by thumbprint and was signed with its key.
fn claims(pem: &str, assertion: &str) -> Option<Value> {
    // Entra takes either base64 alphabet, padded or not, and Azure's own client relies on it.
    let decode =
        |part: &str| URL_SAFE_NO_PAD.decode(part.trim_end_matches('=').replace('+', "-").replace('/', "_")).ok();
    let parse = |part| serde_json::from_slice::<Value>(&decode(part)?).ok();
    let (signed, signature) = assertion.rsplit_once('.')?;
    let (header, claims) = signed.split_once('.')?;
    let (header, certificate) = (parse(header)?, CertificateDer::from_pem_slice(pem.as_bytes()).ok()?);
    let named = [("x5t", &SHA1_FOR_LEGACY_USE_ONLY), ("x5t#S256", &SHA256)]
        .into_iter()
        .any(|(field, hash)| decode(text(&header[field])).as_deref() == Some(digest(hash, &certificate).as_ref()));
    let algorithm = match text(&header["alg"]) {
        "RS256" if named => webpki::aws_lc_rs::RSA_PKCS1_2048_8192_SHA256,
        "PS256" if named => webpki::aws_lc_rs::RSA_PSS_2048_8192_SHA256_LEGACY_KEY,
        _ => return None,
    };
    let certificate = webpki::EndEntityCert::try_from(&certificate).ok()?;
    certificate.verify_signature(algorithm, signed.as_bytes(), &decode(signature)?).ok()?;
    parse(claims)
}

fn check_claims(claims: &Value, client: &str, endpoint: &str) -> Option<(u32, &'static str)> {
    if claims["iss"] != client || claims["sub"] != client {
        Some((700021, "The client assertion's application identifier doesn't match 'client_id'."))
    } else if !text(&claims["aud"]).eq_ignore_ascii_case(endpoint) {
        Some((700023, "The client assertion's audience doesn't match the token endpoint."))
    } else if claims["exp"].as_i64().is_none_or(|expiry| expiry < Timestamp::now().as_second()) {
        Some((700024, "The client assertion is not within its valid time range."))
    } else {
        None
    }
}

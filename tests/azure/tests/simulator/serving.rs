//! HTTPS, and control from another process.

use std::net::TcpListener;

use mooring_azure_sim::{Azure, Machine, Tls, lab};
use serde_json::{Value, json};

use crate::client::{self, SET};

#[tokio::test]
async fn a_client_finds_the_authority_and_signs_in_over_https() {
    let (azure, tls) = (Azure::lab(1, 1), Tls::new(&["127.0.0.1"]).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("https://{}", listener.local_addr().unwrap());
    let authority = reqwest::Certificate::from_pem(tls.ca_pem.as_bytes()).unwrap();
    tokio::spawn(async move { azure.serve(listener, &tls).await });
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
    let send = async |request: reqwest::RequestBuilder| request.send().await.unwrap().json::<Value>().await.unwrap();
    let get = |path: &str| client.get(format!("{origin}{path}"));

    let clouds = send(get("/metadata/endpoints?api-version=2019-05-01")).await;
    let login = clouds[0]["authentication"]["loginEndpoint"].as_str().unwrap();
    let form = [
        ("grant_type", "client_credentials"),
        ("client_id", lab::CLIENT_ID),
        ("client_secret", lab::CLIENT_SECRET),
        ("scope", &format!("{}/.default", clouds[0]["authentication"]["audiences"][0].as_str().unwrap())),
    ];
    let token = send(client.post(format!("{login}{}/oauth2/v2.0/token", lab::TENANT)).form(&form)).await;
    let read = get(&format!("{SET}?api-version=2024-07-01")).bearer_auth(token["access_token"].as_str().unwrap());
    assert_eq!(send(read).await["name"], lab::SCALE_SET);
    assert_eq!(send(get("/simulator/wiring")).await["error"]["code"], "AuthenticationFailed");
}

#[tokio::test]
async fn a_third_party_steers_the_simulator_by_paths() {
    let azure = Azure::lab(1, 1);
    let read = |path: &str| azure.request("GET", path, Value::Null).body;
    let control = |command: Value| azure.request("POST", "/simulator/control", command).body;

    control(json!({"scale": {"id": SET, "capacity": 2}}));
    control(json!({"inject": {"times": 1, "effect": "server_error"}}));
    assert_eq!(read(SET)["name"], lab::SCALE_SET, "a third party meets no fault");
    assert_eq!(client::get(&azure, SET).await.outcome(), (500, "InternalServerError"));
    assert_eq!(client::get(&azure, SET).await.body["sku"]["capacity"], 2);
    assert_eq!(read("/simulator/log").as_array().unwrap().len(), 2);
    assert_eq!(serde_json::from_value::<Vec<Machine>>(read("/simulator/wiring")).unwrap().len(), 3);

    assert_eq!(control(json!({"configure": {"speed": 20}}))["page_size"], 100);
    for wrong in [json!({"configure": {"sped": 2}}), json!({"configure": {"speed": 0}}), json!("explode")] {
        assert_eq!(control(wrong)["error"]["code"], "InvalidCommand");
    }
}

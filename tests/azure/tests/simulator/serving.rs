//! HTTPS, and control from another process.

use std::net::TcpListener;

use mooring_azure_sim::{Azure, Machine, Tls, lab};
use serde_json::{Value, json};

use crate::client::SET;

#[tokio::test]
async fn a_client_finds_the_authority_signs_in_and_is_steered_over_https() {
    let (azure, tls) = (Azure::lab(1, 1), Tls::new(&["127.0.0.1"]).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("https://{}", listener.local_addr().unwrap());
    let authority = reqwest::Certificate::from_pem(tls.ca_pem.as_bytes()).unwrap();
    tokio::spawn(async move { azure.serve(listener, &tls).await });
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
    let send = async |request: reqwest::RequestBuilder| request.send().await.unwrap().json::<Value>().await.unwrap();
    let get = |path: &str| client.get(format!("{origin}{path}"));
    let control = |command: Value| client.post(format!("{origin}/simulator/control")).json(&command);

    let clouds = send(get("/metadata/endpoints?api-version=2019-05-01")).await;
    let login = clouds[0]["authentication"]["loginEndpoint"].as_str().unwrap();
    let form = [
        ("grant_type", "client_credentials"),
        ("client_id", lab::CLIENT_ID),
        ("client_secret", lab::CLIENT_SECRET),
        ("scope", &format!("{}/.default", clouds[0]["authentication"]["audiences"][0].as_str().unwrap())),
    ];
    let token = send(client.post(format!("{login}{}/oauth2/v2.0/token", lab::TENANT)).form(&form)).await;
    let read = || get(&format!("{SET}?api-version=2024-07-01")).bearer_auth(token["access_token"].as_str().unwrap());

    send(control(json!({"scale": {"id": SET, "capacity": 2}}))).await;
    send(control(json!({"inject": {"times": 1, "effect": "server_error"}}))).await;
    assert_eq!(send(read()).await["error"]["code"], "InternalServerError");
    assert_eq!(send(read()).await["sku"]["capacity"], 2);
    assert_eq!(send(get(&format!("/simulator/arm{SET}"))).await["name"], lab::SCALE_SET);
    assert_eq!(send(get("/simulator/log")).await.as_array().unwrap().len(), 2);
    assert_eq!(serde_json::from_value::<Vec<Machine>>(send(get("/simulator/wiring")).await).unwrap().len(), 3);

    assert_eq!(send(control(json!({"configure": {"speed": 20}}))).await["page_size"], 100);
    for wrong in [json!({"configure": {"sped": 2}}), json!({"configure": {"speed": 0}}), json!("explode")] {
        assert_eq!(send(control(wrong)).await["error"]["code"], "InvalidCommand");
    }
}

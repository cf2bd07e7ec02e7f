//! A blocking HTTP client that keeps cookies and follows no redirect.

use std::collections::BTreeMap;

use reqwest::{Client, RequestBuilder, header};
use serde_json::Value;
use url::form_urlencoded;

use crate::PATIENCE;

#[derive(Default)]
pub struct Browser {
    cookies: BTreeMap<String, String>,
}

pub struct Page {
    pub is_success: bool,
    pub location: Option<String>,
    pub text: String,
}

impl Browser {
    pub fn get(&mut self, url: &str) -> Page {
        self.send(client().get(url))
    }

    pub fn submit(&mut self, url: &str, fields: &[(&str, &str)]) -> Page {
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let kind = "application/x-www-form-urlencoded";
        self.send(client().post(url).header(header::CONTENT_TYPE, kind).body(form))
    }

    pub fn call(
        &mut self,
        method: &str,
        url: &str,
        token: &str,
        body: Option<Value>,
    ) -> Option<Value> {
        let request = client()
            .request(method.parse().unwrap(), url)
            .bearer_auth(token)
            .header(header::ACCEPT, "application/vnd.github+json")
            .header("x-github-api-version", "2022-11-28")
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.map(|body| body.to_string()).unwrap_or_default());
        let page = self.send(request);
        page.is_success.then(|| serde_json::from_str(&page.text).unwrap_or_default())
    }

    fn send(&mut self, request: RequestBuilder) -> Page {
        let cookies: Vec<_> =
            self.cookies.iter().map(|(key, value)| format!("{key}={value}")).collect();
        super::driver::runtime().block_on(async {
            let response = request.header(header::COOKIE, cookies.join("; ")).send().await.unwrap();
            for cookie in response.headers().get_all(header::SET_COOKIE) {
                let pair = cookie.to_str().unwrap().split(';').next().unwrap();
                self.cookies
                    .extend(pair.split_once('=').map(|(key, value)| (key.into(), value.into())));
            }
            Page {
                is_success: response.status().is_success(),
                location: response
                    .headers()
                    .get(header::LOCATION)
                    .map(|it| it.to_str().unwrap().into()),
                text: response.text().await.unwrap(),
            }
        })
    }
}

fn client() -> Client {
    let builder = Client::builder().no_proxy().tls_certs_only([]).user_agent("sar-testkit");
    builder.redirect(reqwest::redirect::Policy::none()).timeout(PATIENCE).build().unwrap()
}

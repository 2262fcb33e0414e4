//! Checks Google's listings before object_store parses them. The crate takes any XML or HTML for an empty
//! bucket, and overlooks `IsTruncated`: either would make an old backup pass for the newest.

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

#[derive(Debug)]
pub(super) struct CheckingConnector;

impl HttpConnector for CheckingConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(CheckingClient(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct CheckingClient(HttpClient);

#[async_trait]
impl HttpService for CheckingClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let lists = request.uri().query().is_some_and(|query| query.contains("list-type=2"));
        let response = self.0.execute(request).await?;
        if !(lists && response.status().is_success()) {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        if !ends_or_continues(&String::from_utf8_lossy(&body)) {
            let reason = "the server's reply is not a whole listing";
            return Err(HttpError::new_boxed(HttpErrorKind::Decode, reason.into()));
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

/// An object's name cannot imitate these, since `<` is escaped in it.
fn ends_or_continues(page: &str) -> bool {
    let token = page.split_once("<NextContinuationToken>").map(|(_, rest)| rest);
    page.contains("</ListBucketResult>")
        && (!page.contains("<IsTruncated>true") || token.is_some_and(|token| !token.starts_with('<')))
}

//! Deletes a blob with a request of its own. object_store wraps even one in a batch, which hides the status
//! of a refusal, and which Azurite fails under a shared access signature.

use object_store::azure::{AzureAuthorizer, AzureCredentialProvider};
use object_store::client::{HttpClient, HttpRequest, HttpRequestBody};

use super::failure::from_xml;
use crate::remote::{Failure, Reply};

pub(super) struct BlobDeleter {
    pub(super) http: HttpClient,
    pub(super) credentials: AzureCredentialProvider,
    pub(super) account: String,
    /// Of the container.
    pub(super) url: url::Url,
}

impl BlobDeleter {
    pub(super) async fn delete(&self, name: &str) -> Reply<()> {
        let mut request = self.request(name).ok_or_else(|| Failure::permanent("its name makes no URL"))?;
        let credential = self.credentials.get_credential().await?;
        AzureAuthorizer::new(&credential, &self.account).try_authorize(&mut request)?;
        let reply = self.http.execute(request).await.map_err(|error| Failure::from_transport(&error))?;
        let status = reply.status();
        if status.is_success() {
            return Ok(());
        }
        let body = reply.into_body().bytes().await.map_err(|error| Failure::from_transport(&error))?;
        Err(from_xml(status.as_u16(), &String::from_utf8_lossy(&body)))
    }

    fn request(&self, name: &str) -> Option<HttpRequest> {
        let mut url = self.url.clone();
        url.path_segments_mut().ok()?.extend(name.split('/'));
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = "DELETE".parse().ok()?;
        *request.uri_mut() = url.as_str().parse().ok()?;
        Some(request)
    }
}

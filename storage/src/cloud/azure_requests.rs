//! The requests for a blob that object_store cannot make.

use object_store::azure::{AzureAuthorizer, AzureCredentialProvider};
use object_store::client::{HttpClient, HttpRequest, HttpRequestBody};

use super::failure::{element, from_xml};
use crate::remote::{Failure, Reply};

/// How the accounts refuse in which no blob can have a tag.
const WITHOUT_TAGS: [&str; 2] =
    ["FeatureNotYetSupportedForHierarchicalNamespaceAccounts", "BlobTagsNotSupportedForAccountType"];

pub(super) struct Blobs {
    pub(super) http: HttpClient,
    pub(super) credentials: AzureCredentialProvider,
    pub(super) account: String,
    /// Of the container.
    pub(super) url: url::Url,
}

impl Blobs {
    /// The crate wraps even one in a batch, which hides the status of a refusal, and which Azurite fails under a
    /// shared access signature.
    pub(super) async fn delete(&self, name: &str) -> Reply<()> {
        match self.send("DELETE", name, None).await? {
            (200..300, _) => Ok(()),
            (status, body) => Err(from_xml(status, &body)),
        }
    }

    /// No character of a tag needs escaping in XML.
    pub(super) async fn tag(&self, name: &str, tag: &str) -> Reply<Option<String>> {
        match self.send("GET", name, Some("comp=tags")).await? {
            (200, body) if body.contains("</Tags>") || body.contains("<Tags/>") => {
                let found = body.split("<Tag>").find(|entry| element(entry, "Key") == tag);
                Ok(found.map(|entry| element(entry, "Value").to_owned()))
            }
            (200..300, _) => Err(Failure::permanent("the server's reply is no list of tags")),
            (_, body) if WITHOUT_TAGS.contains(&element(&body, "Code")) => Ok(None),
            (status, body) => Err(from_xml(status, &body)),
        }
    }

    /// Returns the status and the body.
    async fn send(&self, method: &str, name: &str, query: Option<&str>) -> Reply<(u16, String)> {
        let mut request =
            self.request(method, name, query).ok_or_else(|| Failure::permanent("its name makes no URL"))?;
        let credential = self.credentials.get_credential().await?;
        AzureAuthorizer::new(&credential, &self.account).try_authorize(&mut request)?;
        let reply = self.http.execute(request).await.map_err(|error| Failure::from_transport(&error))?;
        let status = reply.status().as_u16();
        let body = reply.into_body().bytes().await.map_err(|error| Failure::from_transport(&error))?;
        Ok((status, String::from_utf8_lossy(&body).into_owned()))
    }

    fn request(&self, method: &str, name: &str, query: Option<&str>) -> Option<HttpRequest> {
        let mut url = self.url.clone();
        url.path_segments_mut().ok()?.extend(name.split('/'));
        url.set_query(query);
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = method.parse().ok()?;
        *request.uri_mut() = url.as_str().parse().ok()?;
        Some(request)
    }
}

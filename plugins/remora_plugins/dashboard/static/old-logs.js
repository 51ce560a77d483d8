// An older Ray's UI takes a log's first character for a status, of which "1" is success. It is
// added here and not by the agent, because the UI downloads a log from the very same URL.

{
  const plain = Object.getOwnPropertyDescriptor(XMLHttpRequest.prototype, "responseText").get;
  Object.defineProperty(XMLHttpRequest.prototype, "responseText", {
    get() {
      const text = plain.call(this);
      const isLog = this.status === 200 && this.responseURL.includes("/api/v0/logs/file?");
      // As JSON, or the UI's HTTP client would make a number of a log that has only digits.
      return isLog ? JSON.stringify(`1${text}`) : text;
    },
  });
}

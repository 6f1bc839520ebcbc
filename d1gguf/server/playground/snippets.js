// A request as code that runs as copied. A key comes from the environment, never from the page.

const shellQuoted = text => `'${text.replaceAll("'", "'\\''")}'`;

export function curlSnippet(url, body, keyed) {
  const key = keyed ? ' -H "Authorization: Bearer $D1GGUF_API_KEY"' : "";
  // Piped from the shell's own printf, since a picture is too long for a program's argument.
  return `printf %s ${shellQuoted(body)} |
  curl -sS ${shellQuoted(url)}${key} -H 'Content-Type: application/json' --data-binary @-
`;
}

export function pythonSnippet(url, body, keyed) {
  const key = keyed ? ', "Authorization": "Bearer " + os.environ["D1GGUF_API_KEY"]' : "";
  return `import json${keyed ? ", os" : ""}, urllib.request

body = '''${body.replace(/[\\']/g, "\\$&")}'''
headers = {"Content-Type": "application/json"${key}}
request = urllib.request.Request(${JSON.stringify(url)}, body.encode(), headers)
with urllib.request.urlopen(request) as response:
    print(json.dumps(json.load(response), indent=2))
`;
}

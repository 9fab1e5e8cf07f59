/* send-packets SOCKET ROUNDS TEXT...: sends each text as a datagram, that many times, whether or not it arrives. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

int main(int count, char **words)
{
	struct sockaddr_un to = { AF_UNIX };
	int from = socket(AF_UNIX, SOCK_DGRAM, 0);

	strncpy(to.sun_path, words[1], sizeof to.sun_path - 1);
	for (int round = atoi(words[2]); round > 0; round--)
		for (int at = 3; at < count; at++)
			sendto(from, words[at], strlen(words[at]), 0, (struct sockaddr *)&to, sizeof to);
	return 0;
}
